#pragma once

#include <cstdint>
#include <functional>

namespace burnish {

/// Calls `work` once for each index below `count`, on up to `threads` threads, and passes on an exception from any.
void for_each_in_parallel(int64_t count, int threads, const std::function<void(int64_t)>& work);

}  // namespace burnish
