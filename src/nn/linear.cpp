#include "nn/linear.h"

#include <algorithm>

#include "core/random.h"

namespace burnish {

Linear::Linear(const BuildContext& context, int layer, std::initializer_list<Part> parts, bool has_bias) {
  const ModelSpec& model = context.model;
  const int64_t inputs = projection_shape(model.decoder, {layer, *parts.begin()}).inputs;
  int64_t outputs = 0;
  int64_t ranks = 0;
  for (const Part part : parts) {
    const Site site{layer, part};
    const int64_t rows = projection_shape(model.decoder, site).outputs;
    if (const auto spec = std::ranges::find(model.adapters, site, &AdapterSpec::site); spec != model.adapters.end()) {
      const Parameter a = context.parameters.add_trainable(site, Role::LoraA, spec->rank, inputs);
      const Parameter b = context.parameters.add_trainable(site, Role::LoraB, rows, spec->rank);
      adapters_.push_back({.a = a.value,
                           .b = b.value,
                           .d_a = a.gradient,
                           .d_b = b.gradient,
                           .first_output = outputs,
                           .first_rank = ranks,
                           .scale = spec->scale,
                           .dropout_key = static_cast<uint32_t>(random_bits(layer, static_cast<uint64_t>(part)))});
      ranks += adapters_.back().padded_rank();
    }
    outputs += rows;
  }

  const Tensor whole = context.arena.push(model.dtype, outputs + ranks, widened_columns(inputs, ranks));
  weight_ = whole.slice_rows(0, outputs).slice_columns(0, inputs);
  if (ranks > 0) {
    a_ = whole.slice_rows(outputs, ranks).slice_columns(0, inputs);
    b_ = whole.slice_rows(0, outputs).slice_columns(inputs, ranks);
  }
  if (has_bias) bias_ = context.arena.push(model.dtype, 1, outputs);

  int64_t first = 0;
  for (const Part part : parts) {
    const Site site{layer, part};
    const int64_t rows = projection_shape(model.decoder, site).outputs;
    context.parameters.add_frozen(site, Role::Weight, weight_.slice_rows(first, rows));
    if (has_bias) context.parameters.add_frozen(site, Role::Bias, bias_.slice_columns(first, rows));
    first += rows;
  }
}

Tensor Linear::hidden_in(const Activations& activations) const {
  return adapters_.empty() ? Tensor{} : activations.spare.slice_columns(0, ranks());
}

void Linear::stage_adapters(Device& device) const {
  if (!adapters_.empty()) device.run(op::StageAdapters{low_rank()});
}

op::Linear Linear::forward(const Pass& pass, const Activations& input, const Tensor& output) const {
  const op::Linear linear{.input = input.values,
                          .weight = weight_,
                          .bias = bias_,
                          .low_rank = low_rank(),
                          .dropout = pass.dropout,
                          .hidden = hidden_in(input),
                          .output = output};
  pass.device.run(linear);
  return linear;
}

void Linear::backward(const Pass& pass, const op::Linear& saved, const Activations& d_output,
                      const Tensor& d_input) const {
  pass.device.run(op::LinearBackward{
      .forward = saved, .d_output = d_output.values, .d_hidden = hidden_in(d_output), .d_input = d_input});
}

}  // namespace burnish
