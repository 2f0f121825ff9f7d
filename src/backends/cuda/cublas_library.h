// The part of cuBLASLt that Burnish calls, which is the same in versions 12 and 13. The sizes of its descriptors are
// not promised to be, so the library allocates them.
#pragma once

#include <memory>
#include <string_view>
#include <type_traits>

#include <cublasLt.h>

#include "platform/shared_library.h"

// A member that points to the library's function, with the type that NVIDIA's header gives it.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a name that is being declared.
#define BURNISH_CUBLAS(member, name) decltype(&name) member = file.function<decltype(name)>(#name)

namespace burnish::cuda {

struct CublasLibrary {
  template <typename Pointer>
  using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

  /// Throws an Error unless `status` is success.
  void check(cublasStatus_t status, std::string_view action) const;

  SharedLibrary file;
  BURNISH_CUBLAS(version, cublasLtGetVersion);
  BURNISH_CUBLAS(status_text, cublasLtGetStatusString);
  BURNISH_CUBLAS(create, cublasLtCreate);
  BURNISH_CUBLAS(destroy, cublasLtDestroy);
  BURNISH_CUBLAS(create_layout, cublasLtMatrixLayoutCreate);
  BURNISH_CUBLAS(destroy_layout, cublasLtMatrixLayoutDestroy);
  BURNISH_CUBLAS(create_description, cublasLtMatmulDescCreate);
  BURNISH_CUBLAS(set_description, cublasLtMatmulDescSetAttribute);
  BURNISH_CUBLAS(destroy_description, cublasLtMatmulDescDestroy);
  BURNISH_CUBLAS(create_preference, cublasLtMatmulPreferenceCreate);
  BURNISH_CUBLAS(set_preference, cublasLtMatmulPreferenceSetAttribute);
  BURNISH_CUBLAS(destroy_preference, cublasLtMatmulPreferenceDestroy);
  BURNISH_CUBLAS(choose_algorithm, cublasLtMatmulAlgoGetHeuristic);
  BURNISH_CUBLAS(get_algorithm, cublasLtMatmulAlgoConfigGetAttribute);
  BURNISH_CUBLAS(multiply, cublasLtMatmul);
};

}  // namespace burnish::cuda

#undef BURNISH_CUBLAS
