#include <dlfcn.h>

#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {

CUtensorMap tensor_map(const Tensor& matrix, int64_t head_size, int rows, int row_bytes) {
  // Looked up rather than linked, so that the module loads without a driver and can say that there is none.
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled"));
  const auto size = static_cast<cuuint64_t>(head_size);
  const cuuint64_t shape[] = {size, matrix.columns / size, static_cast<cuuint64_t>(matrix.rows)};
  const auto bytes = static_cast<cuuint32_t>(size_of(matrix.dtype));
  const cuuint64_t strides[] = {size * bytes, static_cast<cuuint64_t>(matrix.stride) * bytes};
  const cuuint32_t box[] = {row_bytes / bytes, 1, static_cast<cuuint32_t>(rows)};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMapDataType type = bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  if (matrix.dtype == DType::F32) type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  CUtensorMap map{};
  if (encode == nullptr ||
      encode(&map, type, 3, matrix.data, shape, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             row_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    runtime::check(cudaErrorInvalidValue, "describe a matrix to the copy engine");
  }
  return map;
}

}  // namespace burnish::hopper
