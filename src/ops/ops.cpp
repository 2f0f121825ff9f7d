#include "ops/ops.h"

#include <iterator>

namespace burnish {
namespace {

using Tensors = std::vector<Tensor>;

Tensors results(const op::Zero& op) { return {op.target}; }
Tensors results(const op::Copy& op) { return {op.target}; }
Tensors results(const op::Decode& op) { return {op.output}; }
Tensors results(const op::EncodeFp8& op) { return {op.output.codes, op.output.scales}; }
Tensors results(const op::DecodeFp8& op) { return {op.output.codes}; }
Tensors results(const op::Fp8Product& op) { return {op.output}; }
Tensors results(const op::QuantizedProduct& op) { return {op.output}; }
Tensors results(const op::FillRandom& op) { return {op.target}; }
Tensors results(const op::GatherRows& op) { return {op.output}; }
Tensors results(const op::AddNorm& op) { return {op.encoded.codes, op.encoded.scales, op.sum, op.output}; }
Tensors results(const op::NormBackward& op) { return {op.d_input}; }
Tensors results(const op::StageAdapters& op) { return {op.low_rank.a, op.low_rank.b}; }
Tensors results(const op::Linear& op) { return {op.hidden, op.output}; }
Tensors results(const op::RowNorms& op) { return {op.norms, op.scales}; }
Tensors results(const op::ScaleColumns& op) { return {op.output}; }
Tensors results(const op::Rope& op) { return {op.output}; }
Tensors results(const op::RopeBackward& op) { return {op.gradient}; }
Tensors results(const op::Attention& op) { return {op.output, op.log_sum_exp}; }
Tensors results(const op::AttentionBackward& op) { return {op.d_sinks, op.d_query, op.d_key, op.d_value}; }
Tensors results(const op::CachedAttention& op) { return {op.output}; }
Tensors results(const op::Glu& op) { return {op.encoded.codes, op.encoded.scales, op.output}; }
Tensors results(const op::GluBackward& op) { return {op.encoded.codes, op.encoded.scales, op.d_gate, op.d_up}; }
Tensors results(const op::RouteBackward& op) { return {op.d_logits}; }
Tensors results(const op::ExpertLinear& op) { return {op.output}; }
Tensors results(const op::ExpertGradient& op) { return {op.d_weight}; }
Tensors results(const op::ClampedGlu& op) { return {op.output}; }
Tensors results(const op::ClampedGluBackward& op) { return {op.forward.input}; }
Tensors results(const op::MixRows& op) { return {op.output}; }
Tensors results(const op::MixRowsBackward& op) { return {op.d_weights, op.forward.source}; }
Tensors results(const op::CrossEntropy& op) { return {op.log_probs, op.weights ? op.logits : Tensor{}}; }
Tensors results(const op::WeightGradient& op) { return {op.d_weight}; }
Tensors results(const op::ScatterRows& op) { return {op.target}; }
Tensors results(const op::SumRows& op) { return {op.total}; }
Tensors results(const op::Sum& op) { return {op.total}; }
Tensors results(const op::AdamW& op) { return {op.values, op.mean, op.variance, op.mean_scales, op.variance_scales}; }

Tensors results(const op::Route& op) {
  const auto& [experts, weights, rows, tokens, offsets] = op.routing;
  return {experts, rows, tokens, offsets, weights};
}

Tensors results(const op::LinearBackward& op) {
  Tensors tensors = {op.d_hidden, op.d_input};
  for (const op::Adapter& adapter : op.forward.low_rank.adapters) {
    tensors.push_back(adapter.d_a);
    tensors.push_back(adapter.d_b);
  }
  return tensors;
}

}  // namespace

std::span<const std::string_view> op_names() {
  // clang-format off
  static constexpr std::string_view kNames[] = {
      "zero", "copy", "fill_random", "gather_rows", "add_norm", "norm_backward", "decode", "encode_fp8", "decode_fp8",
      "fp8_product", "quantized_product", "stage_adapters", "linear", "linear_backward", "row_norms", "scale_columns",
      "rope", "rope_backward", "attention", "attention_backward", "cached_attention", "glu", "glu_backward", "route",
      "route_backward", "expert_linear", "expert_gradient", "clamped_glu", "clamped_glu_backward", "mix_rows",
      "mix_rows_backward", "cross_entropy", "weight_gradient", "scatter_rows", "sum_rows", "sum", "adamw"};
  // clang-format on
  static_assert(std::size(kNames) == std::variant_size_v<Op>);
  return kNames;
}

std::string_view name_of(const Op& op) { return op_names()[op.index()]; }

const op::Linear* linear_of(const Op& op) {
  const auto* backward = std::get_if<op::LinearBackward>(&op);
  return backward != nullptr ? &backward->forward : std::get_if<op::Linear>(&op);
}

const op::Attention* attention_of(const Op& op) {
  const auto* backward = std::get_if<op::AttentionBackward>(&op);
  return backward != nullptr ? &backward->forward : std::get_if<op::Attention>(&op);
}

std::vector<Tensor> results_of(const Op& op) {
  Tensors tensors = std::visit([](const auto& typed) { return results(typed); }, op);
  std::erase(tensors, Tensor{});
  return tensors;
}

}  // namespace burnish
