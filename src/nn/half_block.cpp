#include "nn/half_block.h"

#include <utility>

namespace burnish {

HalfBlock::HalfBlock(const BuildContext& context, Place place, Part norm, Linear expand, const Core& core,
                     Linear contract, Part post_norm)
    : place_(place), expand_(std::move(expand)), core_(core), contract_(std::move(contract)) {
  const DecoderSpec& decoder = context.model.decoder;
  norm_ = Norm(context, {place.layer, norm}, decoder.width);
  if (decoder.layers[place.layer].post_norms) post_norm_ = Norm(context, {place.layer, post_norm}, decoder.width);
}

// The braces fix the order in which the parts are built, and with it the order of the parameters.
HalfBlock HalfBlock::attention(const BuildContext& context, int layer, const Tensor& rotations) {
  const AttentionSpec& spec = context.model.decoder.layers[layer].attention;
  return {context,
          {"attention", layer},
          Part::AttentionNorm,
          Linear(context, layer, {Part::Query, Part::Key, Part::Value}, spec.qkv_bias),
          Attention(context, layer, rotations),
          Linear(context, layer, {Part::Output}, spec.output_bias),
          Part::AttentionPostNorm};
}

HalfBlock HalfBlock::mlp(const BuildContext& context, int layer) {
  const MlpSpec& spec = context.model.decoder.layers[layer].mlp;
  return {context,          {"MLP", layer},
          Part::MlpNorm,    Linear(context, layer, {Part::Gate, Part::Up}, spec.bias),
          Glu(spec),        Linear(context, layer, {Part::Down}, spec.bias),
          Part::MlpPostNorm};
}

void HalfBlock::finish_loading(Device& device) const {
  expand_.finish_loading(device);
  contract_.finish_loading(device);
}

void HalfBlock::stage_adapters(Device& device) const {
  device.place = place_;
  expand_.stage_adapters(device);
  contract_.stage_adapters(device);
}

HalfBlock::Saved HalfBlock::forward(const Pass& pass, const Residual& residual, const Tensors& tensors) const {
  const auto& [x, branch, contracted] = tensors;
  pass.device.place = place_;
  Saved saved{.x = x, .expanded = expand_.push_output(pass)};
  const Activations normed = expand_.push_input(pass);
  const Activations mixed = contract_.push_input(pass);

  pass.device.run(residual.add_norm(x, norm_.norm, normed.values));
  saved.expand = expand_.forward(pass, normed, saved.expanded.values);
  std::visit([&](const auto& core) { saved.core = core.forward(pass, saved.expanded.values, mixed.values); }, core_);
  if (!has_post_norm()) {
    saved.contract = contract_.forward(pass, mixed, branch);
    return saved;
  }
  saved.contracted = contracted ? contracted : pass.push(x.columns);
  saved.contract = contract_.forward(pass, mixed, contracted && !branch ? Tensor{} : saved.contracted);
  if (branch) pass.device.run(op::AddNorm{.input = saved.contracted, .norm = post_norm_.norm, .output = branch});
  return saved;
}

void HalfBlock::backward_to_core(const Pass& pass, const Saved& saved, const Activations& d_branch,
                                 const Tensor& d_expanded) const {
  const Arena::Scope scope(pass.device.arena());
  Activations d_contracted = d_branch;
  if (has_post_norm()) {
    d_contracted = contract_.push_output(pass);
    post_norm_.backward(pass.device,
                        {.input = saved.contracted, .d_output = d_branch.values, .d_input = d_contracted.values});
  }
  const Tensor d_mixed = pass.push(contract_.inputs());
  contract_.backward(pass, saved.contract, d_contracted, d_mixed);
  std::visit(
      [&]<typename Module>(const Module& core) {
        core.backward(pass, std::get<typename Module::Saved>(saved.core), d_mixed, d_expanded);
      },
      core_);
}

void HalfBlock::backward(const Pass& pass, const Saved& saved, const Activations& d_residual) const {
  pass.device.place = place_;
  const Arena::Scope scope(pass.device.arena());
  // The GLU works element by element, so its gradient can take its input's place.
  const Activations d_expanded = std::holds_alternative<Glu>(core_) ? saved.expanded : expand_.push_output(pass);
  backward_to_core(pass, saved, d_residual, d_expanded.values);

  const Tensor d_normed = pass.push(expand_.inputs());
  expand_.backward(pass, saved.expand, d_expanded, d_normed);
  norm_.backward(pass.device,
                 {.input = saved.x, .d_output = d_normed, .d_bypass = d_residual.values, .d_input = d_residual.values});
}

}  // namespace burnish
