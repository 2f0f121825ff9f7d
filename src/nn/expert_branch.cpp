#include "nn/expert_branch.h"

namespace burnish {
namespace {

Tensor push_contiguous(const Pass& pass, DType dtype, int64_t rows, int64_t columns) {
  return pass.device.arena().push(dtype, 1, rows * columns).reshape(rows, columns);
}

}  // namespace

ExpertBranch::ExpertBranch(const BuildContext& context, int layer, const ExpertsSpec& spec)
    : ExpertBranch(context, spec, spec.projections(layer, context.model.decoder.width)) {}

ExpertBranch::ExpertBranch(const BuildContext& context, const ExpertsSpec& spec,
                           std::span<const Projection> projections)
    : spec_(spec),
      router_(context, projections.first(1)),
      expand_(context, projections[1]),
      glu_(spec),
      contract_(context, projections[2]) {}

void ExpertBranch::stage_adapters(Device& device, bool /*starts_magnitudes*/) const {
  expand_.stage_adapters(device);
  contract_.stage_adapters(device);
}

op::Routing ExpertBranch::push_routing(const Pass& pass) const {
  const int64_t tokens = pass.batch.tokens.columns;
  const int64_t k = spec_.chosen;
  return {.experts = push_contiguous(pass, DType::I32, tokens, k),
          .weights = push_contiguous(pass, DType::F32, tokens, k),
          .rows = push_contiguous(pass, DType::I32, tokens, k),
          .tokens = push_contiguous(pass, DType::I32, 1, tokens * k),
          .offsets = push_contiguous(pass, DType::I32, 1, spec_.count + 1)};
}

ExpertBranch::Saved ExpertBranch::forward(const Pass& pass, op::AddNorm norm, const Tensor& output) const {
  Device& device = pass.device;
  const Activations input = router_.push_input(pass);
  norm.output = input.values;
  device.run(norm);
  Saved saved{.route = {pass.push(spec_.count), spec_.among_chosen, push_routing(pass)}};
  const op::Routing& routing = saved.route.routing;
  saved.router = router_.forward(pass, input, saved.route.logits);
  device.run(saved.route);

  const auto push_rows = [&](int64_t columns) {
    return device.arena().push(pass.dtype, routing.tokens.columns, columns);
  };
  const Tensor results = push_rows(input.values.columns);
  const Tensor gathered = expand_.keeps_input() ? push_rows(results.columns) : results;
  const Tensor gate_up = push_rows(2 * spec_.width);
  device.run(op::GatherRows{.source = input.values, .indices = routing.tokens, .output = gathered});
  saved.expand = expand_.forward(pass, gathered, routing.offsets, gate_up);

  const int64_t kept = device.arena().used();
  saved.glu = glu_.forward(pass, gate_up, push_rows(spec_.width));
  saved.contract = contract_.forward(pass, saved.glu.output, routing.offsets, results);
  if (!contract_.keeps_input()) device.arena().rewind(kept);

  saved.mix = {.source = results, .rows = routing.rows, .weights = routing.weights, .output = output};
  if (output) device.run(saved.mix);
  return saved;
}

Tensor ExpertBranch::backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const {
  Device& device = pass.device;
  const Tensor& rows = saved.mix.rows;
  const Tensor& d_rows = saved.mix.source;  // First the gradient of the results, and then that of the gathered input.
  const Tensor d_weights = push_contiguous(pass, DType::F32, rows.rows, rows.columns);
  device.run(op::MixRowsBackward{saved.mix, d_output.values, d_weights});
  {
    const Arena::Scope scope(device.arena());
    const Tensor d_mixed = device.arena().push(pass.dtype, d_rows.rows, spec_.width);
    contract_.backward(pass, saved.contract, d_rows, d_mixed);
    glu_.backward(pass, saved.glu, d_mixed);
  }
  expand_.backward(pass, saved.expand, saved.glu.gate_up, d_rows);

  if (!d_input) d_input = pass.push(d_rows.columns);
  const Tensor d_logits = pass.push(spec_.count);
  device.run(op::RouteBackward{saved.route, d_weights, d_logits});
  router_.backward(pass, saved.router, {d_logits}, d_input);
  device.run(op::MixRows{.source = d_rows, .rows = rows, .addend = d_input, .output = d_input});
  return d_input;
}

}  // namespace burnish
