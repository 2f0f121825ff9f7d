#include "backends/runtime/check.h"

#include "core/error.h"

namespace burnish::runtime {

// Out of line, since nvcc cannot compile every version of fmt.
void check(Status status, std::string_view action) {
  if (status == BURNISH_RUNTIME(Success)) return;
  static_cast<void>(BURNISH_RUNTIME(GetLastError)());  // Or the next launch would report it again.
  fail("{} could not {}: {}", kRuntimeName, action, BURNISH_RUNTIME(GetErrorString)(status));
}

}  // namespace burnish::runtime
