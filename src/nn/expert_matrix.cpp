#include "nn/expert_matrix.h"

#include <algorithm>

#include "ops/mxfp4.h"

namespace burnish {

ExpertMatrix::ExpertMatrix(const BuildContext& context, const Projection& projection)
    : shape_(projection), inputs_first_(projection.inputs_first && !context.model.mxfp4) {
  const ModelSpec& model = context.model;
  add_weight(context);
  if (shape_.has_bias) {
    bias_ = context.arena.push(model.dtype, shape_.experts, shape_.outputs);
    d_bias_ = context.add_base(shape_.site, Role::Bias, bias_);
  }
  const auto adapter = std::ranges::find(model.adapters, shape_.site, &AdapterSpec::site);
  if (adapter != model.adapters.end()) add_adapters(context, *adapter);
}

void ExpertMatrix::add_weight(const BuildContext& context) {
  const ModelSpec& model = context.model;
  const Site site = shape_.site;
  const int64_t rows = shape_.experts * (inputs_first_ ? shape_.inputs : shape_.outputs);
  const int64_t columns = inputs_first_ ? shape_.outputs : shape_.inputs;
  if (model.mxfp4) {
    const auto add = [&](Role role, int64_t bytes) {
      return context.add_frozen(site, role, DType::U8, 1, rows * bytes).reshape(rows, bytes);
    };
    weight_ = add(Role::Codes, columns / 2);
    exponents_ = add(Role::Exponents, columns / kMxfp4Block);
  } else if (const op::Quantization* format = model.format_of(site)) {
    codes_ = context.add_codes(site, *format, rows * columns);
    codes_->output = {.dtype = model.dtype, .rows = rows, .columns = columns};
  } else {
    weight_ = context.arena.push(model.dtype, rows, columns);
    d_weight_ = context.add_base(site, Role::Weight, weight_);
  }
}

void ExpertMatrix::add_adapters(const BuildContext& context, const AdapterSpec& adapter) {
  const int64_t rows = shape_.experts * adapter.rank;
  low_rank_ = {context.parameters.add_trainable(adapter.site, Role::LoraA, rows, shape_.inputs),
               context.parameters.add_trainable(adapter.site, Role::LoraB, rows, shape_.outputs),
               context.arena.push(context.model.dtype, rows, shape_.inputs),
               context.arena.push(context.model.dtype, rows, shape_.outputs),
               adapter.rank,
               adapter.scale};
}

void ExpertMatrix::stage_adapters(Device& device) const {
  if (!low_rank_) return;
  device.run(op::Copy{low_rank_->a.value, low_rank_->staged_a});
  device.run(op::Copy{low_rank_->b.value, low_rank_->staged_b});
}

void ExpertMatrix::multiply(Device& device, op::ExpertLinear product, bool is_backward) const {
  const Arena::Scope scope(device.arena());
  product.weight = weight_;
  product.exponents = exponents_;
  product.inputs_first = inputs_first_ != is_backward;
  if (codes_) {
    op::Decode decode = *codes_;
    product.weight = decode.output =
        device.arena().push(decode.output.dtype, decode.output.rows, decode.output.columns);
    device.run(decode);
  }
  device.run(product);
}

ExpertMatrix::Saved ExpertMatrix::forward(const Pass& pass, const Tensor& input, const Tensor& offsets,
                                          const Tensor& output) const {
  Device& device = pass.device;
  multiply(device, {.input = input, .offsets = offsets, .bias = bias_, .output = output}, false);
  if (!low_rank_ || pass.adapters_off) return {input, offsets};
  const auto& [a, b, staged_a, staged_b, rank, scale] = *low_rank_;
  const Tensor hidden = device.arena().push(pass.dtype, input.rows, rank);
  device.run(
      op::ExpertLinear{.input = input, .offsets = offsets, .weight = staged_a, .scale = scale, .output = hidden});
  device.run(op::ExpertLinear{.input = hidden,
                              .offsets = offsets,
                              .weight = staged_b,
                              .inputs_first = true,
                              .accumulate = true,
                              .output = output});
  return {input, offsets, hidden};
}

void ExpertMatrix::add_own_gradients(const Pass& pass, const Saved& saved, const Tensor& d_output) const {
  if (d_weight_) {
    pass.device.run(op::ExpertGradient{inputs_first_ ? saved.input : d_output, inputs_first_ ? d_output : saved.input,
                                       saved.offsets, d_weight_});
  }
  if (!d_bias_) return;
  const Tensor ones = pass.device.arena().push(pass.dtype, d_output.rows, 1);
  pass.device.run(op::FillRandom{.target = ones, .mean = 1, .deviation = 0});
  pass.device.run(op::ExpertGradient{ones, d_output, saved.offsets, d_bias_});
}

void ExpertMatrix::backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_input) const {
  Device& device = pass.device;
  const Arena::Scope scope(device.arena());
  const Tensor& offsets = saved.offsets;
  add_own_gradients(pass, saved, d_output);
  multiply(device, {.input = d_output, .offsets = offsets, .output = d_input}, true);
  if (!low_rank_) return;
  const auto& [a, b, staged_a, staged_b, rank, scale] = *low_rank_;
  const Tensor d_hidden = device.arena().push(pass.dtype, d_output.rows, rank);
  device.run(
      op::ExpertLinear{.input = d_output, .offsets = offsets, .weight = staged_b, .scale = scale, .output = d_hidden});
  device.run(op::ExpertGradient{saved.hidden, d_output, offsets, b.gradient});
  device.run(op::ExpertGradient{d_hidden, saved.input, offsets, a.gradient});
  device.run(op::ExpertLinear{.input = d_hidden,
                              .offsets = offsets,
                              .weight = staged_a,
                              .inputs_first = true,
                              .accumulate = true,
                              .output = d_input});
}

}  // namespace burnish
