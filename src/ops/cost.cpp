#include "ops/cost.h"

#include <algorithm>

namespace burnish {
namespace {

/// Flops, and bytes read.
struct Reading {
  int64_t flops = 0;
  int64_t bytes = 0;
};

int64_t adapter_values(const op::LowRank& low_rank) {
  int64_t values = 0;
  for (const op::Adapter& adapter : low_rank.adapters) values += adapter.a.size() + adapter.b.size();
  return values;
}

/// One of attention's products: 2 flops for each element of each query and each key that it sees.
int64_t attention_product_flops(const op::Attention& op) {
  const int64_t length = op.query.rows / op.samples();
  const int64_t window = std::min(op.window, length);
  return 2 * op.query.columns * op.samples() * (window * length - window * (window - 1) / 2);
}

Reading reading(const op::Zero& /*op*/) { return {}; }
Reading reading(const op::Copy& op) { return {0, op.source.bytes()}; }
Reading reading(const op::Decode& op) { return {0, op.codes.bytes() + op.scales.bytes()}; }
Reading reading(const op::EncodeFp8& op) { return {0, op.input.bytes()}; }
Reading reading(const op::DecodeFp8& op) { return reading(op.source); }
Reading reading(const op::FillRandom& /*op*/) { return {}; }
Reading reading(const op::GatherRows& op) { return {0, op.output.bytes()}; }
Reading reading(const op::AddNorm& op) { return {0, op.input.bytes() + op.addend.bytes()}; }
Reading reading(const op::NormBackward& op) { return {0, 2 * op.input.bytes() + op.d_bypass.bytes()}; }
Reading reading(const op::StageAdapters& op) { return {0, 4 * adapter_values(op.low_rank)}; }
Reading reading(const op::Rope& op) { return {0, op.input.bytes()}; }
Reading reading(const op::RopeBackward& op) { return {0, op.gradient.bytes() * (op.forward.query_norm.gain ? 2 : 1)}; }
Reading reading(const op::Glu& op) { return {0, 2 * op.gate.bytes()}; }
Reading reading(const op::GluBackward& op) { return {0, 3 * op.d_output.bytes()}; }
Reading reading(const op::RowNorms& op) { return {0, 2 * op.weight.bytes()}; }
Reading reading(const op::ScaleColumns& op) { return {0, op.input.bytes()}; }
Reading reading(const op::Route& op) { return {0, op.logits.bytes()}; }
Reading reading(const op::RouteBackward& op) { return {0, op.d_logits.bytes()}; }
Reading reading(const op::ClampedGlu& op) { return {0, op.input.bytes()}; }
Reading reading(const op::ClampedGluBackward& op) { return {0, 3 * op.d_output.bytes()}; }
Reading reading(const op::MixRows& op) { return {0, op.source.bytes() + op.addend.bytes()}; }
Reading reading(const op::MixRowsBackward& op) { return {0, op.forward.source.bytes() + op.d_output.bytes()}; }
Reading reading(const op::CrossEntropy& op) { return {0, op.logits.bytes()}; }
Reading reading(const op::SumRows& op) { return {0, op.values.bytes() + op.normed.bytes()}; }
Reading reading(const op::ScatterRows& op) { return {0, op.source.bytes()}; }
Reading reading(const op::Sum& op) { return {0, op.input.bytes()}; }
Reading reading(const op::AdamW& op) { return {0, op.values.bytes() + op.gradients.bytes() + 2 * op.mean.bytes()}; }

Reading reading(const op::Fp8Product& op) {
  return {2 * op.output.rows * (op.right.codes.size() + op.thin.right.size()),
          op.left.codes.bytes() + op.right.codes.bytes() + (op.accumulate ? op.output.bytes() : 0)};
}

Reading reading(const op::QuantizedProduct& op) {
  Reading total{2 * op.output.size() * (op.input.columns + op.thin.left.columns),
                op.input.bytes() + (op.accumulate ? op.output.bytes() : 0)};
  for (const op::Decode& part : op.weight) total.bytes += reading(part).bytes;
  return total;
}

Reading reading(const op::Linear& op) {
  const Tensor weight = op.output ? op.weight : Tensor{};
  return {2 * op.input.rows * (weight.size() + adapter_values(op.low_rank)), op.input.bytes() + weight.bytes()};
}

Reading reading(const op::LinearBackward& op) {
  const op::Linear& forward = op.forward;
  return {2 * op.d_output.rows * (forward.weight.size() + 2 * adapter_values(forward.low_rank)),
          op.d_output.bytes() + forward.weight.bytes() + (forward.hidden ? forward.input.bytes() : 0)};
}

Reading reading(const op::WeightGradient& op) {
  return {2 * op.input.rows * op.d_weight.size(), op.input.bytes() + op.d_output.bytes() + op.d_weight.bytes()};
}

Reading reading(const op::ExpertLinear& op) {
  return {2 * op.input.size() * op.output.columns,
          op.input.bytes() + op.weight.bytes() + op.exponents.bytes() + (op.accumulate ? op.output.bytes() : 0)};
}

Reading reading(const op::ExpertGradient& op) {
  return {2 * op.left.size() * op.right.columns, op.left.bytes() + op.right.bytes() + op.d_weight.bytes()};
}

Reading reading(const op::Attention& op) {
  return {2 * attention_product_flops(op), op.query.bytes() + 2 * op.key.bytes()};
}

Reading reading(const op::AttentionBackward& op) {
  return {5 * attention_product_flops(op.forward), 3 * op.d_query.bytes() + 2 * op.d_key.bytes()};
}

Reading reading(const op::CachedAttention& op) {
  return {4 * op.query.size() * std::min(op.window, op.key.rows), op.query.bytes() + 2 * op.key.bytes()};
}

}  // namespace

Cost cost_of(const Op& op) {
  auto [flops, bytes] = std::visit([](const auto& typed) { return reading(typed); }, op);
  for (const Tensor& result : results_of(op)) bytes += result.bytes();
  return {static_cast<double>(flops), static_cast<double>(bytes)};
}

}  // namespace burnish
