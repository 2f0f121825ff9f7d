#include "nn/delta_net.h"

namespace burnish {

DeltaNet::DeltaNet(const BuildContext& context, int layer, const DeltaNetSpec& spec)
    : spec_(spec),
      state_{layer, spec.output},
      filter_(context, {layer, spec.filter}, spec.qkv_width(), spec.taps),
      log_rates_(context.add_vector({layer, spec.log_rates}, spec.value_heads)),
      decay_bias_(context.add_vector({layer, spec.decay_bias}, spec.value_heads)),
      norm_(context, {layer, spec.norm}, spec.value_size) {}

void DeltaNet::add_state(const StateContext& context) const {
  filter_.add_state(context);
  context.add_recurrent(state_, spec_.key_size * spec_.value_width());
}

DeltaNet::Inputs DeltaNet::inputs_in(const Tensor& expanded) const {
  const int64_t wide = spec_.qkv_width() + spec_.value_width();
  return {expanded.slice_columns(0, spec_.qkv_width()), expanded.slice_columns(spec_.qkv_width(), spec_.value_width()),
          expanded.slice_columns(wide, spec_.value_heads),
          expanded.slice_columns(wide + spec_.value_heads, spec_.value_heads)};
}

DeltaNet::Heads DeltaNet::heads_in(const Tensor& qkv) const {
  const int64_t keys = spec_.key_width();
  return {qkv.slice_columns(0, keys), qkv.slice_columns(keys, keys), qkv.slice_columns(2 * keys, spec_.value_width())};
}

DeltaNet::Saved DeltaNet::forward(const Pass& pass, const Tensor& expanded, const Tensor& output) const {
  const Inputs inputs = inputs_in(expanded);
  const op::Convolve convolve = filter_.forward(pass, {.input = inputs.qkv, .output = pass.push(spec_.qkv_width())});
  const Heads heads = heads_in(convolve.output);
  const op::DeltaRule rule{.query = heads.query,
                           .key = heads.key,
                           .value = heads.value,
                           .decay = inputs.decay,
                           .strength = inputs.strength,
                           .log_rates = log_rates_.values,
                           .decay_bias = decay_bias_.values,
                           .offsets = pass.batch.offsets,
                           .key_size = spec_.key_size,
                           .carry = pass.carry(state_),
                           .output = pass.push(spec_.value_width())};
  pass.device.run(rule);
  const op::HeadNorm norm{rule.output, spec_.value_size, norm_.norm.epsilon, norm_.norm.gain, inputs.gate, output};
  pass.device.run(norm);
  return {convolve, rule, norm};
}

void DeltaNet::backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_expanded) const {
  Device& device = pass.device;
  const Inputs d_inputs = inputs_in(d_expanded);
  if (norm_.d_gain) {  // It needs the gradient between the gate and the norm.
    device.run(op::Glu{.gate = saved.norm.gate, .up = d_output, .output = d_inputs.gate});
    norm_.add_gradient(device, saved.norm.input, d_inputs.gate);
  }
  device.run(op::HeadNormBackward{saved.norm, d_output, d_output, d_inputs.gate});
  const Tensor d_convolved = pass.push(spec_.qkv_width());
  const Heads d_heads = heads_in(d_convolved);
  device.run(op::DeltaRuleBackward{.forward = saved.rule,
                                   .d_output = d_output,
                                   .d_query = d_heads.query,
                                   .d_key = d_heads.key,
                                   .d_value = d_heads.value,
                                   .d_decay = d_inputs.decay,
                                   .d_strength = d_inputs.strength,
                                   .d_log_rates = log_rates_.gradient,
                                   .d_decay_bias = decay_bias_.gradient});
  filter_.backward(pass, {.forward = saved.convolve, .d_output = d_convolved, .d_input = d_inputs.qkv});
}

}  // namespace burnish
