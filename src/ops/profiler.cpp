#include "ops/profiler.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "ops/cost.h"

namespace burnish {
namespace {

std::string label_of(const Op& op) {
  const auto* backward = std::get_if<op::LinearBackward>(&op);
  const op::Linear* linear = backward != nullptr ? &backward->forward : std::get_if<op::Linear>(&op);
  if (const auto* product = std::get_if<op::Fp8Product>(&op)) {
    return fmt::format("{} {}->{}", name_of(op), product->right.codes.columns, product->right.codes.rows);
  }
  if (linear == nullptr) return std::string(name_of(op));
  return fmt::format("{} {}->{}", name_of(op), linear->input.columns,
                     std::max(linear->weight.rows, linear->low_rank.b.rows));
}

}  // namespace

void Profiler::run(const Op& op, std::span<std::byte> workspace) {
  const int64_t start = inner_.mark_time();
  inner_.run(op, workspace);
  const Cost cost = cost_of(op);
  calls_.push_back({label_of(op), cost.flops, cost.bytes, start, inner_.mark_time()});
}

std::string Profiler::table() {
  struct Row {
    int64_t calls = 0;
    double seconds = 0;
    Cost cost;
  };
  std::map<std::string, Row> by_label;
  double total = 0;
  for (const Call& call : calls_) {
    const double seconds = inner_.seconds_between(call.start, call.end);
    Row& row = by_label[call.label];
    row = {row.calls + 1, row.seconds + seconds, {row.cost.flops + call.flops, row.cost.bytes + call.bytes}};
    total += seconds;
  }
  std::vector<std::pair<std::string, Row>> rows(by_label.begin(), by_label.end());
  std::ranges::sort(rows, std::greater{}, [](const auto& entry) { return entry.second.seconds; });

  std::string text =
      fmt::format("{:<32}{:>7}{:>11}{:>8}{:>10}{:>9}\n", "op", "calls", "ms", "share", "TFLOP/s", "GB/s");
  for (const auto& [label, row] : rows) {
    text +=
        fmt::format("{:<32}{:>7}{:>11.2f}{:>7.1f}%{:>10.2f}{:>9.0f}\n", label, row.calls, row.seconds * 1e3,
                    100 * row.seconds / total, row.cost.flops / row.seconds / 1e12, row.cost.bytes / row.seconds / 1e9);
  }
  return text + fmt::format("{:<32}{:>7}{:>11.2f}\n", "total", calls_.size(), total * 1e3);
}

}  // namespace burnish
