#include "core/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace burnish {

void for_each_in_parallel(int64_t count, int threads, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  const auto take_all = [&] {
    for (int64_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::future<void>> helpers;  // Destroying one waits for it.
  for (int64_t i = 1; i < std::min<int64_t>(threads, count); ++i) {
    helpers.push_back(std::async(std::launch::async, take_all));
  }
  take_all();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace burnish
