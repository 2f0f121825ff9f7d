#include "nn/expert_branch.h"

namespace burnish {

ExpertBranch::ExpertBranch(const BuildContext& context, int layer, const ExpertsSpec& spec)
    : ExpertBranch(context, layer, spec, spec.projections(layer, context.model.decoder.width)) {}

ExpertBranch::ExpertBranch(const BuildContext& context, int layer, const ExpertsSpec& spec,
                           std::span<const Projection> projections)
    : width_(spec.width),
      router_(context, spec, projections[0]),
      expand_(context, projections[1]),
      glu_(spec),
      contract_(context, projections[2]),
      norm_(context, {layer, spec.norm}, context.model.decoder.width),
      post_norm_(context, {layer, spec.post_norm}, context.model.decoder.width) {
  if (spec.shared) shared_.emplace(context, layer, *spec.shared);
}

void ExpertBranch::finish_loading(Device& device) const {
  router_.linear().finish_loading(device);
  if (shared_) shared_->finish_loading(device);
}

void ExpertBranch::stage_adapters(Device& device, bool starts_magnitudes) const {
  expand_.stage_adapters(device);
  contract_.stage_adapters(device);
  if (shared_) shared_->stage_adapters(device, starts_magnitudes);
}

Tensor ExpertBranch::run_experts(const Pass& pass, Saved& saved) const {
  Device& device = pass.device;
  const op::Routing& routing = saved.router.route.routing;
  const auto push_rows = [&](int64_t columns) {
    return device.arena().push(pass.dtype, routing.tokens.columns, columns);
  };
  const Tensor results = push_rows(saved.router.input.columns);
  const Tensor gathered = expand_.keeps_input() ? push_rows(results.columns) : results;
  {
    const Arena::Scope scope(device.arena());
    device.run(
        op::GatherRows{.source = norm_.apply(pass, saved.router.input), .indices = routing.tokens, .output = gathered});
  }
  const Tensor gate_up = push_rows(2 * width_);
  saved.expand = expand_.forward(pass, gathered, routing.offsets, gate_up);

  const int64_t kept = device.arena().used();
  saved.glu = glu_.forward(pass, gate_up, push_rows(width_));
  saved.contract = contract_.forward(pass, saved.glu.output, routing.offsets, results);
  if (!contract_.keeps_input()) device.arena().rewind(kept);
  return results;
}

ExpertBranch::Saved ExpertBranch::forward(const Pass& pass, op::AddNorm norm, const Tensor& output) const {
  Device& device = pass.device;
  norm.output = pass.push(norm.input.columns);
  device.run(norm);
  Saved saved{.router = router_.forward(pass, norm.output)};
  const op::Routing& routing = saved.router.route.routing;
  saved.mix = {.source = run_experts(pass, saved), .rows = routing.rows, .weights = routing.weights};
  saved.mix.output = post_norm_ ? pass.push(norm.input.columns) : output;
  if (saved.mix.output) device.run(saved.mix);
  if (post_norm_ && output)
    device.run(op::AddNorm{.input = saved.mix.output, .norm = post_norm_.norm, .output = output});
  if (shared_) saved.shared = shared_->forward(pass, norm.output, output);
  return saved;
}

void ExpertBranch::run_experts_backward(const Pass& pass, const Saved& saved, const Tensor& d_rows) const {
  {
    const Arena::Scope scope(pass.device.arena());
    const Tensor d_mixed = pass.device.arena().push(pass.dtype, d_rows.rows, width_);
    contract_.backward(pass, saved.contract, d_rows, d_mixed);
    glu_.backward(pass, saved.glu, d_mixed);
  }
  expand_.backward(pass, saved.expand, saved.glu.gate_up, d_rows);
}

Tensor ExpertBranch::backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const {
  Device& device = pass.device;
  const Tensor& input = saved.router.input;
  const Tensor d_shared = shared_ ? shared_->backward(pass, saved.shared, d_output) : Tensor{};
  const Tensor d_sum = post_norm_ ? pass.push(input.columns) : d_output.values;
  if (post_norm_)
    post_norm_.backward(device, {.input = saved.mix.output, .d_output = d_output.values, .d_input = d_sum});

  const Tensor& rows = saved.mix.rows;
  const Tensor& d_rows = saved.mix.source;
  const Tensor d_weights = pass.push_contiguous(DType::F32, rows.rows, rows.columns);
  device.run(op::MixRowsBackward{saved.mix, d_sum, d_weights});
  run_experts_backward(pass, saved, d_rows);

  if (!d_input) d_input = pass.push(input.columns);
  router_.backward(pass, saved.router, d_weights, d_input);
  if (norm_) {
    const Tensor d_normed = pass.push(input.columns);
    device.run(op::MixRows{.source = d_rows, .rows = rows, .output = d_normed});
    norm_.backward(device, {.input = input, .d_output = d_normed, .d_bypass = d_input, .d_input = d_input});
  } else {
    device.run(op::MixRows{.source = d_rows, .rows = rows, .addend = d_input, .output = d_input});
  }
  if (d_shared) device.run(op::Add{d_shared, d_input});
  return d_input;
}

}  // namespace burnish
