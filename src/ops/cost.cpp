#include "ops/cost.h"

namespace burnish {

Cost cost_of(const Op& op) {
  auto [flops, bytes] = std::visit([](const auto& typed) { return typed.work(); }, op);
  for (const Tensor& result : results_of(op)) bytes += result.bytes();
  return {static_cast<double>(flops), static_cast<double>(bytes)};
}

}  // namespace burnish
