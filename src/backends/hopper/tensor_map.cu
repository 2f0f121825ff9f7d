#include <dlfcn.h>

#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {

CUtensorMap tensor_map(const Tensor& matrix, int64_t head_size, int rows) {
  // Looked up rather than linked, so that the module loads without a driver and can say that there is none.
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled"));
  const auto size = static_cast<cuuint64_t>(head_size);
  const cuuint64_t shape[] = {size, matrix.columns / size, static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t strides[] = {size * sizeof(BFloat16), matrix.stride * sizeof(BFloat16)};
  const cuuint32_t box[] = {64, 1, static_cast<cuuint32_t>(rows)};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map{};
  if (encode == nullptr ||
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, matrix.data, shape, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    runtime::check(cudaErrorInvalidValue, "describe a matrix to the copy engine");
  }
  return map;
}

}  // namespace burnish::hopper
