// cuBLASLt's matrices are column-major, so a row-major matrix reads as its transpose, and this computes
// outputᵀ = rightᵀ leftᵀ.
#include "backends/cuda/products.h"

#include <bit>

#include "core/error.h"

namespace burnish::cuda {
namespace {

void check_blas(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

cublasLtMatrixLayoutOpaque_t layout_of(const Tensor& matrix) {
  cublasLtMatrixLayoutOpaque_t layout{};
  cudaDataType type = matrix.dtype == DType::BF16 ? CUDA_R_16BF : CUDA_R_32F;
  if (matrix.dtype == DType::U8) type = CUDA_R_8F_E4M3;
  check_blas(cublasLtMatrixLayoutInit(&layout, type, matrix.columns, matrix.rows, matrix.stride), "describe a matrix");
  return layout;
}

/// The largest power of two, up to 256, that divides the address of every row.
uint32_t alignment_of(const Tensor& matrix) {
  return 1U << std::countr_zero(std::bit_cast<uint64_t>(matrix.data) | (matrix.stride * size_of(matrix.dtype)) | 256U);
}

cublasLtMatmulDescOpaque_t describe(const gpu::Product& product) {
  cublasLtMatmulDescOpaque_t description{};
  check_blas(cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check_blas(cublasLtMatmulDescSetAttribute(&description, attribute, static_cast<const void*>(&value), sizeof(value)),
               "describe a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, product.transpose_right ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, product.transpose_left ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (product.bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias.data);
  }
#if CUDART_VERSION >= 12090
  if (product.left_scales) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.right_scales.data);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.left_scales.data);
    const bool is_fast =
        product.left.columns <= gpu::kLongestFp8Sum && !product.bias;  // With a bias, some shapes have no such kernel.
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(is_fast));
  }
#endif
  return description;
}

cublasLtMatmulPreferenceOpaque_t preference_for(const gpu::Product& product) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check_blas(cublasLtMatmulPreferenceInit(&preference), "state a preference");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
               "state a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{gpu::kProductWorkspace});
  // A split sum must be finished in fp32 and in a fixed order.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(product.right));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(product.left));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(product.output));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(product.output));
  return preference;
}

}  // namespace

Products::Products(cudaStream_t stream) : stream_(stream) {
  cublasLtHandle_t library = nullptr;
  check_blas(cublasLtCreate(&library), "start");
  library_.reset(library);
}

bool Products::scales_rows() { return CUDART_VERSION >= 12090 && cublasLtGetVersion() >= 120900; }

void Products::multiply(const gpu::Product& product, std::byte* workspace) {
  const auto& [left, transpose_left, right, transpose_right, bias, scale, accumulate, output, left_scales,
               right_scales] = product;
  auto description = describe(product);
  auto a = layout_of(right);
  auto b = layout_of(left);
  auto c = layout_of(output);

  const int64_t flags = (transpose_left ? 1 : 0) | (transpose_right ? 2 : 0) | (bias ? 4 : 0) | (accumulate ? 8 : 0);
  const Key key = {output.rows,
                   output.columns,
                   left.size(),
                   left.stride,
                   right.stride,
                   output.stride,
                   flags,
                   size_of(left.dtype),
                   size_of(output.dtype),
                   alignment_of(left),
                   alignment_of(right),
                   alignment_of(output)};
  auto known = algorithms_.find(key);
  if (known == algorithms_.end()) {
    auto preference = preference_for(product);
    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    check_blas(
        cublasLtMatmulAlgoGetHeuristic(library_.get(), &description, &a, &b, &c, &c, &preference, 1, &choice, &found),
        "choose an algorithm");
    if (found == 0) fail("cuBLASLt has no algorithm for a product of {} x {}", output.rows, output.columns);
    known = algorithms_.emplace(key, choice.algo).first;
  }

  const float kept = accumulate ? 1 : 0;
  check_blas(cublasLtMatmul(library_.get(), &description, &scale, right.data, &a, left.data, &b, &kept, output.data, &c,
                            output.data, &c, &known->second, workspace, gpu::kProductWorkspace, stream_),
             "multiply");
}

}  // namespace burnish::cuda
