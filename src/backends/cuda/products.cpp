// cuBLASLt's matrices are column-major, so a row-major matrix reads as its transpose, and this computes
// outputᵀ = rightᵀ leftᵀ.
#include "backends/cuda/products.h"

#include <bit>

#include <cuda_runtime_api.h>

#include "core/error.h"

namespace burnish::cuda {
namespace {

template <typename Pointer>
using Owned = CublasLibrary::Owned<Pointer>;

Owned<cublasLtMatrixLayout_t> layout_of(const CublasLibrary& cublas, const Tensor& matrix) {
  cublasLtMatrixLayout_t layout = nullptr;
  cudaDataType type = matrix.dtype == DType::BF16 ? CUDA_R_16BF : CUDA_R_32F;
  if (matrix.dtype == DType::U8) type = CUDA_R_8F_E4M3;
  cublas.check(cublas.create_layout(&layout, type, matrix.columns, matrix.rows, matrix.stride), "describe a matrix");
  return {layout, cublas.destroy_layout};
}

/// The largest power of two, up to 256, that divides the address of every row.
uint32_t alignment_of(const Tensor& matrix) {
  return 1U << std::countr_zero(std::bit_cast<uint64_t>(matrix.data) | (matrix.stride * size_of(matrix.dtype)) | 256U);
}

Owned<cublasLtMatmulDesc_t> describe(const CublasLibrary& cublas, const gpu::Product& product) {
  cublasLtMatmulDesc_t made = nullptr;
  cublas.check(cublas.create_description(&made, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  Owned<cublasLtMatmulDesc_t> description(made, cublas.destroy_description);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    cublas.check(cublas.set_description(made, attribute, static_cast<const void*>(&value), sizeof(value)),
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

Owned<cublasLtMatmulPreference_t> preference_for(const CublasLibrary& cublas, const gpu::Product& product) {
  cublasLtMatmulPreference_t made = nullptr;
  cublas.check(cublas.create_preference(&made), "state a preference");
  Owned<cublasLtMatmulPreference_t> preference(made, cublas.destroy_preference);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    cublas.check(cublas.set_preference(made, attribute, &value, sizeof(value)), "state a preference");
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

/// At sm_90's power limit, large products are about 0.5% faster in tiles of 128 x 160 than in the library's first
/// choice.
const cublasLtMatmulHeuristicResult_t& preferred(const CublasLibrary& cublas,
                                                 std::span<const cublasLtMatmulHeuristicResult_t> offers) {
  for (const cublasLtMatmulHeuristicResult_t& offer : offers) {
    uint32_t tile = 0;
    size_t written = 0;
    cublas.check(cublas.get_algorithm(&offer.algo, CUBLASLT_ALGO_CONFIG_TILE_ID, &tile, sizeof(tile), &written),
                 "describe an algorithm");
    if (tile == CUBLASLT_MATMUL_TILE_128x160) return offer;
  }
  return offers.front();
}

}  // namespace

void CublasLibrary::check(cublasStatus_t status, std::string_view action) const {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt could not {}: {}", action, status_text(status));
}

Products::Products(const std::filesystem::path& file, cudaStream_t stream, Card card)
    : stream_(stream), card_(card), cublas_{SharedLibrary(file)} {
  cublasLtHandle_t handle = nullptr;
  cublas_.check(cublas_.create(&handle), "start");
  handle_.reset(handle);
}

bool Products::multiplies_fp8() const { return card_.is_hopper && CUDART_VERSION >= 12090 && version() >= 120900; }

void Products::multiply(const gpu::Product& product, std::byte* workspace) {
  const auto& [left, transpose_left, right, transpose_right, bias, scale, accumulate, output, left_scales,
               right_scales] = product;
  const auto description = describe(cublas_, product);
  const auto a = layout_of(cublas_, right);
  const auto b = layout_of(cublas_, left);
  const auto c = layout_of(cublas_, output);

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
    const auto preference = preference_for(cublas_, product);
    std::array<cublasLtMatmulHeuristicResult_t, 32> offers{};
    const bool is_large =
        card_.is_hopper && left.dtype == DType::BF16 && output.rows >= 4000 && output.size() >= 16'000'000;
    int found = 0;
    cublas_.check(cublas_.choose_algorithm(handle_.get(), description.get(), a.get(), b.get(), c.get(), c.get(),
                                           preference.get(), is_large ? offers.size() : 1, offers.data(), &found),
                  "choose an algorithm");
    if (found == 0) fail("cuBLASLt has no algorithm for a product of {} x {}", output.rows, output.columns);
    const cublasLtMatmulHeuristicResult_t& choice = preferred(cublas_, std::span(offers).first(found));
    known = algorithms_.emplace(key, choice.algo).first;
  }

  const float kept = accumulate ? 1 : 0;
  cublas_.check(cublas_.multiply(handle_.get(), description.get(), &scale, right.data, a.get(), left.data, b.get(),
                                 &kept, output.data, c.get(), output.data, c.get(), &known->second, workspace,
                                 gpu::kProductWorkspace, stream_),
                "multiply");
}

}  // namespace burnish::cuda
