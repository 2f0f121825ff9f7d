#include "nn/dense_branch.h"

#include <utility>

namespace burnish {

DenseBranch::DenseBranch(Linear expand, const Core& core, Linear contract)
    : expand_(std::move(expand)), core_(core), contract_(std::move(contract)) {}

// The braces fix the order in which the parts are built, and with it the order of the parameters.
DenseBranch DenseBranch::attention(const BuildContext& context, int layer, const Tensor& rotations) {
  using enum Part;
  const AttentionSpec& spec = context.model.decoder.layers[layer].attention;
  const std::vector parts = spec.is_fused ? std::vector{QueryKeyValue} : std::vector{Query, Key, Value};
  return {Linear(context, layer, parts, spec.qkv_bias), Attention(context, layer, rotations),
          Linear(context, layer, {Output}, spec.output_bias)};
}

DenseBranch DenseBranch::mlp(const BuildContext& context, int layer) {
  using enum Part;
  const MlpSpec& spec = context.model.decoder.layers[layer].mlp;
  const std::vector parts = spec.is_fused ? std::vector{GateUp} : std::vector{Gate, Up};
  return {Linear(context, layer, parts, spec.bias), Glu(spec), Linear(context, layer, {Down}, spec.bias)};
}

void DenseBranch::finish_loading(Device& device) const {
  expand_.finish_loading(device);
  contract_.finish_loading(device);
}

void DenseBranch::stage_adapters(Device& device, bool starts_magnitudes) const {
  expand_.stage_adapters(device, starts_magnitudes);
  contract_.stage_adapters(device, starts_magnitudes);
}

DenseBranch::Saved DenseBranch::forward(const Pass& pass, const Activations& input, const Tensor& output) const {
  Saved saved{.expanded = expand_.push_output(pass)};
  const Activations mixed = contract_.push_input(pass);
  saved.expand = expand_.forward(pass, input, saved.expanded.values);
  std::visit([&](const auto& core) { saved.core = core.forward(pass, saved.expanded.values, mixed.values); }, core_);
  saved.contract = contract_.forward(pass, mixed, output);
  return saved;
}

Tensor DenseBranch::backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const {
  const Activations d_expanded = is_token_wise() ? saved.expanded : expand_.push_output(pass);
  {
    const Arena::Scope scope(pass.device.arena());
    const Tensor d_mixed = pass.push(contract_.inputs());
    contract_.backward(pass, saved.contract, d_output, d_mixed);
    if (const auto* glu = std::get_if<Glu>(&core_)) {
      glu->backward(pass, std::get<Glu::Saved>(saved.core), d_mixed);
    } else {
      std::get<Attention>(core_).backward(pass, std::get<Attention::Saved>(saved.core), d_mixed, d_expanded.values);
    }
  }
  if (!d_input) d_input = pass.push(expand_.inputs());
  expand_.backward(pass, saved.expand, d_expanded, d_input);
  return d_input;
}

}  // namespace burnish
