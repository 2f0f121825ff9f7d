// What the back end asks of the operating system. Loading the module also limits how long idle threads spin.
#pragma once

#include <cstdint>

namespace burnish::cpu {

/// A hint, for memory that has not been touched yet.
void prefer_huge_pages(void* memory, int64_t bytes);

}  // namespace burnish::cpu
