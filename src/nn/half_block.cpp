#include "nn/half_block.h"

#include <utility>

namespace burnish {

HalfBlock::HalfBlock(const BuildContext& context, Place place, Part norm, Body body, Part post_norm)
    : place_(place), body_(std::move(body)) {
  const DecoderSpec& decoder = context.model.decoder;
  norm_ = Norm(context, {place.layer, norm}, decoder.width);
  if (decoder.layers[place.layer].post_norms) post_norm_ = Norm(context, {place.layer, post_norm}, decoder.width);
}

HalfBlock HalfBlock::attention(const BuildContext& context, int layer, const Tensor& rotations) {
  return {context,
          {"attention", layer},
          Part::AttentionNorm,
          DenseBranch::attention(context, layer, rotations),
          Part::AttentionPostNorm};
}

HalfBlock HalfBlock::mlp(const BuildContext& context, int layer) {
  const bool has_experts = context.model.decoder.layers[layer].mlp.experts.count > 0;
  Body body = has_experts ? Body(ExpertBranch(context, layer)) : Body(DenseBranch::mlp(context, layer));
  return {context, {has_experts ? "experts" : "MLP", layer}, Part::MlpNorm, std::move(body), Part::MlpPostNorm};
}

int64_t HalfBlock::branch_ranks() const {
  return std::visit([](const auto& body) { return body.output_ranks(); }, body_);
}

bool HalfBlock::is_token_wise() const {
  return std::visit([](const auto& body) { return body.is_token_wise(); }, body_);
}

void HalfBlock::finish_loading(Device& device) const {
  if (const auto* dense = std::get_if<DenseBranch>(&body_)) dense->finish_loading(device);
}

void HalfBlock::stage_adapters(Device& device, bool starts_magnitudes) const {
  device.place = place_;
  std::visit([&](const auto& body) { body.stage_adapters(device, starts_magnitudes); }, body_);
}

HalfBlock::Saved HalfBlock::forward(const Pass& pass, const Residual& residual, const Tensors& tensors) const {
  const auto& [x, branch, contracted] = tensors;
  pass.device.place = place_;
  Saved saved{.x = x};
  Tensor output = branch;
  if (post_norm_) {
    saved.contracted = contracted ? contracted : pass.push(x.columns);
    output = contracted && !branch ? Tensor{} : saved.contracted;
  }
  const op::AddNorm norm = residual.add_norm(saved.x, norm_.norm, {});
  std::visit([&](const auto& body) { saved.body = body.forward(pass, norm, output); }, body_);
  if (post_norm_ && branch)
    pass.device.run(op::AddNorm{.input = saved.contracted, .norm = post_norm_.norm, .output = branch});
  return saved;
}

void HalfBlock::backward(const Pass& pass, const Saved& saved, const Activations& d_residual) const {
  pass.device.place = place_;
  const Arena::Scope scope(pass.device.arena());
  const Activations d_body = post_norm_ ? pass.push(saved.x.columns, branch_ranks()) : d_residual;
  if (post_norm_)
    post_norm_.backward(pass.device,
                        {.input = saved.contracted, .d_output = d_residual.values, .d_input = d_body.values});
  const Tensor d_normed = std::visit(
      [&]<typename Module>(const Module& body) {
        return body.backward(pass, std::get<typename Module::Saved>(saved.body), d_body,
                             post_norm_ ? d_body.values : Tensor{});
      },
      body_);
  norm_.backward(pass.device,
                 {.input = saved.x, .d_output = d_normed, .d_bypass = d_residual.values, .d_input = d_residual.values});
}

}  // namespace burnish
