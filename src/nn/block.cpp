#include "nn/block.h"

namespace burnish {
namespace {

/// For each kind of branch: what messages call it, and its module.
std::string_view name_of(const AttentionSpec& /*spec*/) { return "attention"; }
std::string_view name_of(const DeltaNetSpec& /*spec*/) { return "DeltaNet"; }
std::string_view name_of(const ConvolutionSpec& /*spec*/) { return "convolution"; }
std::string_view name_of(const PerLayerInputSpec& /*spec*/) { return "per-layer input"; }
std::string_view name_of(const MlpSpec& /*spec*/) { return "MLP"; }
std::string_view name_of(const ExpertsSpec& /*spec*/) { return "experts"; }

template <typename Spec>
using ModuleOf = std::conditional_t<std::is_same_v<Spec, ExpertsSpec>, ExpertBranch, DenseBranch>;

}  // namespace

Block::Block(const BuildContext& context, int layer, const BlockSpec& spec, const Scale& scale,
             const Tensor& input_scale)
    : place_{std::visit([](const auto& branch) { return name_of(branch); }, spec.branch), layer},
      body_(std::visit([&]<typename Spec>(const Spec& branch) { return Body(ModuleOf<Spec>(context, layer, branch)); },
                       spec.branch)),
      norm_(context, {layer, spec.norm}, context.model.decoder.width),
      post_norm_(context, {layer, spec.post_norm}, context.model.decoder.width),
      scale_(scale),
      input_scale_(input_scale) {}

int64_t Block::branch_ranks() const {
  return std::visit([](const auto& body) { return body.output_ranks(); }, body_);
}

bool Block::is_token_wise() const {
  return std::visit([](const auto& body) { return body.is_token_wise(); }, body_);
}

void Block::add_state(const StateContext& context) const {
  if (const auto* dense = std::get_if<DenseBranch>(&body_)) dense->add_state(context);
}

void Block::add_sides(const Pass& pass, bool has_backward, SideTensors& sides) const {
  if (const auto* dense = std::get_if<DenseBranch>(&body_)) dense->add_sides(pass, has_backward, sides);
}

void Block::finish_loading(Device& device) const {
  std::visit([&](const auto& body) { body.finish_loading(device); }, body_);
}

void Block::stage_adapters(Device& device, bool starts_magnitudes) const {
  device.place = place_;
  std::visit([&](const auto& body) { body.stage_adapters(device, starts_magnitudes); }, body_);
}

Block::Saved Block::forward(const Pass& pass, const Residual& residual, const Tensors& tensors) const {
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
  if (branch) scale_.apply(pass.device, branch, branch);
  return saved;
}

void Block::backward(const Pass& pass, const Saved& saved, const Activations& d_residual, bool wants_d_x) const {
  pass.device.place = place_;
  const Arena::Scope scope(pass.device.arena());
  const auto* dense = std::get_if<DenseBranch>(&body_);
  const bool is_direct = !post_norm_ && !scale_;
  Activations d_body = is_direct ? d_residual : pass.push(saved.x.columns, branch_ranks());
  if (scale_) scale_.apply(pass.device, d_residual.values, d_body.values);
  if (post_norm_) {
    const Tensor& d_output = scale_ ? d_body.values : d_residual.values;
    if (const std::optional<ProductFormat> format = dense != nullptr ? dense->output_format() : std::nullopt)
      d_body.encoded = push_bytes(pass.device.arena(), *format, saved.x.rows, saved.x.columns);
    post_norm_.backward(
        pass.device,
        {.input = saved.contracted, .d_output = d_output, .d_input = d_body.values, .encoded = d_body.encoded});
  }
  if (dense != nullptr && !wants_d_x && !norm_.d_gain)
    return dense->add_gradients(pass, std::get<DenseBranch::Saved>(saved.body), d_body);
  const Tensor d_normed = std::visit(
      [&]<typename Module>(const Module& body) {
        return body.backward(pass, std::get<typename Module::Saved>(saved.body), d_body,
                             is_direct ? Tensor{} : d_body.values);
      },
      body_);
  norm_.backward(pass.device, {.input = saved.x,
                               .d_output = d_normed,
                               .d_bypass = d_residual.values,
                               .d_input = d_residual.values,
                               .scale = input_scale_});
}

}  // namespace burnish
