// hipBLAS's GEMM as its documentation defines it, on host memory: C = alpha op(A) op(B) + beta C, column-major.
#include <cstddef>

#include "core/dtype.h"

namespace {

constexpr int kInvalidValue = 3;
int atomics_mode = 1;

float value_at(const void* matrix, int type, int index) {
  if (type == 0) return static_cast<const float*>(matrix)[index];
  return to_float(static_cast<const burnish::BFloat16*>(matrix)[index]);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are hipBLAS's names.
extern "C" {

int rocblas_create_handle() { return 0; }
int hipblasCreate(void** handle) {
  *handle = &atomics_mode;
  return 0;
}
int hipblasDestroy(void* /*handle*/) { return 0; }
int hipblasSetStream(void* /*handle*/, void* /*stream*/) { return 0; }
int hipblasSetAtomicsMode(void* /*handle*/, int mode) {
  atomics_mode = mode;
  return 0;
}

#if BURNISH_FAKE_ROCM == 6
/// It would want the older enumerations.
int hipblasGemmEx() { return kInvalidValue; }
#define BURNISH_GEMM hipblasGemmEx_v2
#else
int hipblasSetWorkspace(void* /*handle*/, void* memory, size_t /*bytes*/) {
  return memory == nullptr ? kInvalidValue : 0;
}
#define BURNISH_GEMM hipblasGemmEx
#endif

int BURNISH_GEMM(void* /*handle*/, int op_a, int op_b, int m, int n, int k, const float* alpha, const void* a,
                 int a_type, int lda, const void* b, int b_type, int ldb, const float* beta, void* c, int c_type,
                 int ldc, int compute_type, int algorithm) {
  const auto is_known = [](int type) { return type == 0 || type == 14; };
  if (atomics_mode != 0 || !is_known(a_type) || a_type != b_type || !is_known(c_type) || compute_type != 2 ||
      algorithm != 160 || lda < (op_a == 111 ? m : k) || ldb < (op_b == 111 ? k : n) || ldc < m)
    return kInvalidValue;
  for (int index = 0; index < m * n; ++index) {
    const int i = index % m;
    const int j = index / m;
    float sum = *beta == 0 ? 0 : *beta * value_at(c, c_type, i + j * ldc);
    for (int l = 0; l < k; ++l) {
      sum += *alpha * value_at(a, a_type, op_a == 112 ? l + i * lda : i + l * lda) *
             value_at(b, b_type, op_b == 112 ? j + l * ldb : l + j * ldb);
    }
    if (c_type == 0) static_cast<float*>(c)[i + j * ldc] = sum;
    if (c_type != 0) static_cast<burnish::BFloat16*>(c)[i + j * ldc] = burnish::to_bfloat16(sum);
  }
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
