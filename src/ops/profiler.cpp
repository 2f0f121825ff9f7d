#include "ops/profiler.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "ops/ceilings.h"

namespace burnish {
namespace {

std::string label_of(const Op& op) {
  const op::Linear* linear = linear_of(op);
  if (const auto* product = std::get_if<op::ByteProduct>(&op)) {
    return fmt::format("{} {}->{}", name_of(op), product->right.codes.columns, product->right.codes.rows);
  }
  if (const auto* product = std::get_if<op::QuantizedProduct>(&op))
    return fmt::format("{} {}->{}", name_of(op), product->input.columns, product->output.columns);
  if (const auto* fused = std::get_if<op::FusedLinear>(&op))
    return fmt::format("{} {}->{}", name_of(op), fused->inputs(), fused->outputs());
  if (linear == nullptr) return std::string(name_of(op));
  return fmt::format("{} {}->{}", name_of(op), linear->input.columns,
                     std::max(linear->weight.rows, linear->low_rank.b.rows));
}

}  // namespace

void Profiler::run(const Op& op, std::span<std::byte> workspace) {
  const int64_t start = inner().mark_time();
  inner().run(op, workspace);
  calls_.push_back(
      {label_of(op), cost_of(op), std::holds_alternative<op::ByteProduct>(op), start, inner().mark_time()});
  if (const auto* norm = std::get_if<op::AddNorm>(&op)) dtype_ = norm->input.dtype;
}

std::string Profiler::table() {
  struct Row {
    int64_t calls = 0;
    double seconds = 0;
    double limit = 0;
    Cost cost;
  };
  const Ceilings ceilings = measure_ceilings(inner(), dtype_);
  std::map<std::string, Row> by_label;
  for (const Call& call : calls_) {
    const double seconds = inner().seconds_between(call.start, call.end);
    const double product_seconds = call.cost.flops / ceilings.flops_per_second / (call.is_in_bytes ? 2 : 1);
    for (Row* row : {&by_label[call.label], &by_label["total"]}) {
      ++row->calls;
      row->seconds += seconds;
      row->limit += std::max(product_seconds, call.cost.bytes / ceilings.bytes_per_second);
      row->cost = {row->cost.flops + call.cost.flops, row->cost.bytes + call.cost.bytes};
    }
  }
  std::vector<std::pair<std::string, Row>> rows(by_label.begin(), by_label.end());
  std::ranges::sort(rows, std::greater{}, [](const auto& entry) { return entry.second.seconds; });

  std::string text = fmt::format("{:<32}{:>7}{:>11}{:>11}{:>8}{:>10}{:>7}\n", "op", "calls", "ms", "limit ms", "share",
                                 "TFLOP/s", "GB/s");
  for (const auto& [label, row] : rows) {
    text += fmt::format("{:<32}{:>7}{:>11.2f}{:>11.2f}{:>7.1f}%{:>10.2f}{:>7.0f}\n", label, row.calls,
                        row.seconds * 1e3, row.limit * 1e3, 100 * row.seconds / rows.front().second.seconds,
                        row.cost.flops / row.seconds / 1e12, row.cost.bytes / row.seconds / 1e9);
  }
  return text + fmt::format("Limits are at {:.2f} TFLOP/s, twice that in FP8 or INT8, and {:.0f} GB/s\n",
                            ceilings.flops_per_second / 1e12, ceilings.bytes_per_second / 1e9);
}

}  // namespace burnish
