#include "nn/shared_expert.h"

#include <utility>

namespace burnish {

SharedExpert::SharedExpert(const BuildContext& context, int layer, const SharedExpertSpec& spec)
    : mlp_(context, layer, spec.mlp),
      norm_(context, {layer, spec.norm}, context.model.decoder.width),
      post_norm_(context, {layer, spec.post_norm}, context.model.decoder.width) {
  if (!spec.gate) return;
  const ExpertsSpec one{.count = 1, .chosen = 1, .among_chosen = false, .scoring = op::Scoring::Sigmoid};
  gate_.emplace(context, one, context.model.decoder.projection_at({layer, spec.gate}));
}

void SharedExpert::finish_loading(Device& device) const {
  mlp_.finish_loading(device);
  if (gate_) gate_->linear().finish_loading(device);
}

void SharedExpert::stage_adapters(Device& device, bool starts_magnitudes) const {
  mlp_.stage_adapters(device, starts_magnitudes);
  if (gate_) gate_->linear().stage_adapters(device, starts_magnitudes);
}

SharedExpert::Saved SharedExpert::forward(const Pass& pass, const Tensor& input, const Tensor& output) const {
  Saved saved{.input = input};
  if (output || gate_ || post_norm_) saved.contracted = pass.push(input.columns);
  saved.mlp = mlp_.forward(pass, {.input = input, .norm = norm_.norm}, saved.contracted);
  if (!gate_) {
    const Arena::Scope scope(pass.device.arena());
    if (output) pass.device.run(op::Add{post_norm_.apply(pass, saved.contracted), output});
    return saved;
  }
  saved.gate = gate_->forward(pass, input);
  const op::Routing& routing = saved.gate.route.routing;
  saved.mix = {post_norm_.apply(pass, saved.contracted), routing.rows, routing.weights, output, output};
  if (output) pass.device.run(saved.mix);
  return saved;
}

Tensor SharedExpert::backward(const Pass& pass, const Saved& saved, const Activations& d_output) const {
  Device& device = pass.device;
  const Tensor d_input = pass.push(saved.input.columns);
  const Arena::Scope scope(device.arena());
  Activations d_contracted = d_output;
  const Tensor d_weights = pass.push_contiguous(DType::F32, d_input.rows, 1);
  if (gate_) {
    device.run(op::MixRowsBackward{saved.mix, d_output.values, d_weights});
    d_contracted = {saved.mix.source, pass.push(output_ranks())};
  }
  if (post_norm_) {
    const Tensor d_normed = std::exchange(d_contracted, pass.push(d_input.columns, output_ranks())).values;
    post_norm_.backward(device, {.input = saved.contracted, .d_output = d_normed, .d_input = d_contracted.values});
  }
  mlp_.backward(pass, saved.mlp, d_contracted, d_input);
  if (norm_) norm_.backward(device, {.input = saved.input, .d_output = d_input, .d_input = d_input});
  if (gate_) {
    gate_->backward(pass, saved.gate, d_weights, saved.contracted);
    device.run(op::Add{saved.contracted, d_input});
  }
  return d_input;
}

}  // namespace burnish
