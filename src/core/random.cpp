#include "core/random.h"

#include <numeric>
#include <utility>

namespace burnish {

std::vector<int64_t> random_permutation(uint64_t key, int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t last = count - 1; last > 0; --last) std::swap(order[last], order[random_bits(key, last) % (last + 1)]);
  return order;
}

}  // namespace burnish
