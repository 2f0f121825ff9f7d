#include "text/jinja/workspace.h"

#include <algorithm>

#ifdef BURNISH_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

#include "core/error.h"

namespace burnish::jinja {

void* Workspace::allocate_bytes(size_t count, size_t size) {
  if (count > budget_.memory_bytes || count * size > budget_.memory_bytes - allocated_) {
    refuse("the template needs more than {} MiB of memory; shorten the chat or simplify the template",
           budget_.memory_bytes >> 20);
  }
  allocated_ += count * size;
#ifdef BURNISH_SANITIZE  // Without a poisoned gap, an overrun into the next value would go unseen.
  constexpr size_t kGapBytes = 64;
  auto* bytes = static_cast<std::byte*>(memory_.allocate(count * size + kGapBytes, kAlignment));
  ASAN_POISON_MEMORY_REGION(bytes + count * size, kGapBytes);
  return bytes;
#else
  return memory_.allocate(std::max<size_t>(count * size, 1), kAlignment);
#endif
}

void Workspace::refuse_more_work() const {
  refuse("the template takes more than {} steps; shorten the chat or simplify the template's loops", budget_.steps);
}

}  // namespace burnish::jinja
