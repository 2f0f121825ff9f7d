#include <dlfcn.h>

#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {

CUtensorMap tensor_map(const Tensor& matrix, int rows) {
  // Looked up rather than linked, so that the module loads without a driver and can say that there is none.
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled"));
  const cuuint64_t shape[] = {static_cast<cuuint64_t>(matrix.columns), static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t row_bytes = matrix.stride * sizeof(BFloat16);
  const cuuint32_t box[] = {64, static_cast<cuuint32_t>(rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map{};
  if (encode == nullptr ||
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.data, shape, &row_bytes, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    runtime::check(cudaErrorInvalidValue, "describe a matrix to the copy engine");
  }
  return map;
}

}  // namespace burnish::hopper
