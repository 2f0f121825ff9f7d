#include "backends/cpu/process.h"

#include <cstdlib>
#include <memory>

#include <sys/mman.h>

namespace burnish::cpu {
namespace {

/// By default an idle OpenMP thread spins for many milliseconds. On a busy machine that keeps the core from the very
/// thread that it waits for. The runtime can be told otherwise only through the environment, which it reads as it is
/// loaded, so the module is linked to be initialised before its libraries. The user's own settings stand.
__attribute__((constructor)) void limit_spinning() {
  if (std::getenv("OMP_WAIT_POLICY") != nullptr) return;
  ::setenv("GOMP_SPINCOUNT", "2000", 0);  // GCC's runtime: under 0.1 ms, which bridges the gap between two ops.
  ::setenv("KMP_BLOCKTIME", "1", 0);      // LLVM's, in milliseconds.
}

}  // namespace

void prefer_huge_pages(void* memory, int64_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  size_t size = bytes;
  if (std::align(kHugePage, kHugePage, memory, size) != nullptr)
    ::madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace burnish::cpu
