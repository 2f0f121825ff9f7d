#include "text/jinja/workspace.h"

#include <algorithm>

#include "core/error.h"

namespace burnish::jinja {

void* Workspace::allocate_bytes(size_t count, size_t size) {
  if (count > kMaxMemoryBytes || count * size > kMaxMemoryBytes - allocated_) {
    refuse("the template needs more than {} MiB of memory; shorten the chat or simplify the template",
           kMaxMemoryBytes >> 20);
  }
  allocated_ += count * size;
  return memory_.allocate(std::max<size_t>(count * size, 1), kAlignment);
}

void Workspace::refuse_more_work() {
  refuse("the template takes more than {} steps; shorten the chat or simplify the template's loops", kMaxSteps);
}

}  // namespace burnish::jinja
