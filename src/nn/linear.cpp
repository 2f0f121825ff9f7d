#include "nn/linear.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/random.h"

namespace burnish {
namespace {

const op::Quantization* format_of(const ModelSpec& model, Site site) {
  const auto found = std::ranges::find(model.quantized, site, &QuantizedSpec::site);
  return found == model.quantized.end() ? nullptr : &found->format;
}

Tensor add_frozen(const BuildContext& context, Site site, Role role, DType dtype, int64_t rows, int64_t columns) {
  const Tensor value = context.arena.push(dtype, rows, columns);
  context.parameters.add_frozen(site, role, value);
  return value;
}

op::Decode add_codes(const BuildContext& context, Site site, const op::Quantization& format, int64_t values) {
  const auto add = [&](Role role, DType dtype, int64_t count) {
    return add_frozen(context, site, role, dtype, 1, count);
  };
  const int64_t blocks = ceil_div(values, format.block_size);
  op::Decode decode{.format = format,
                    .codes = add(Role::Codes, DType::U8, ceil_div(values * format.bits, 8)),
                    .code_values = add(Role::CodeValues, DType::F32, 1 << format.bits),
                    .scales = add(Role::Scales, format.nested ? DType::U8 : DType::F32, blocks)};
  if (format.nested) {
    decode.scale_values = add(Role::ScaleValues, DType::F32, 256);
    decode.scale_scales = add(Role::ScaleScales, DType::F32, ceil_div(blocks, op::kScalesPerNest));
    decode.scale_offset = add(Role::ScaleOffset, DType::F32, 1);
  }
  return decode;
}

}  // namespace

Linear::Linear(const BuildContext& context, int layer, std::initializer_list<Part> parts, bool has_bias)
    : inputs_(projection_shape(context.model.decoder, {layer, *parts.begin()}).inputs) {
  const ModelSpec& model = context.model;
  for (const Part part : parts) {
    add_adapter(context, {layer, part});
    outputs_ += projection_shape(model.decoder, {layer, part}).outputs;
  }
  if (std::ranges::none_of(parts, [&](Part part) { return format_of(model, {layer, part}) != nullptr; })) {
    resident_ = push_matrix(context.arena, model.dtype);
  }
  if (has_bias) bias_ = context.arena.push(model.dtype, 1, outputs_);

  int64_t first = 0;
  for (const Part part : parts) {
    const Site site{layer, part};
    const int64_t rows = projection_shape(model.decoder, site).outputs;
    if (resident_) {
      context.parameters.add_frozen(site, Role::Weight, weight_in(resident_).slice_rows(first, rows));
    } else if (const op::Quantization* format = format_of(model, site)) {
      sources_.push_back({first, rows, add_codes(context, site, *format, rows * inputs_)});
    } else {
      sources_.push_back({first, rows, add_frozen(context, site, Role::Weight, model.dtype, rows, inputs_)});
    }
    if (has_bias) context.parameters.add_frozen(site, Role::Bias, bias_.slice_columns(first, rows));
    first += rows;
  }
}

/// The projection's outputs, and its ranks, follow those counted so far.
void Linear::add_adapter(const BuildContext& context, Site site) {
  const ModelSpec& model = context.model;
  const auto spec = std::ranges::find(model.adapters, site, &AdapterSpec::site);
  if (spec == model.adapters.end()) return;
  const int64_t rows = projection_shape(model.decoder, site).outputs;
  const Parameter a = context.parameters.add_trainable(site, Role::LoraA, spec->rank, inputs_);
  const Parameter b = context.parameters.add_trainable(site, Role::LoraB, rows, spec->rank);
  adapters_.push_back(
      {.a = a.value,
       .b = b.value,
       .d_a = a.gradient,
       .d_b = b.gradient,
       .first_output = outputs_,
       .first_rank = ranks_,
       .scale = spec->scale,
       .dropout_key = static_cast<uint32_t>(random_bits(site.layer, static_cast<uint64_t>(site.part)))});
  ranks_ += adapters_.back().padded_rank();
}

Tensor Linear::push_matrix(Arena& arena, DType dtype) const {
  return arena.push(dtype, outputs_ + ranks_, widened_columns(inputs_, ranks_));
}

op::LowRank Linear::low_rank_in(const Tensor& matrix) const {
  if (adapters_.empty()) return {};
  return {adapters_, matrix.slice_rows(outputs_, ranks_).slice_columns(0, inputs_),
          matrix.slice_rows(0, outputs_).slice_columns(inputs_, ranks_)};
}

Tensor Linear::hidden_in(const Activations& activations) const {
  return adapters_.empty() ? Tensor{} : activations.spare.slice_columns(0, ranks_);
}

void Linear::stage_adapters(Device& device) const {
  if (resident_ && !adapters_.empty()) device.run(op::StageAdapters{low_rank_in(resident_)});
}

void Linear::attach_matrix(const Pass& pass, op::Linear& linear, bool needs_weight) const {
  const Tensor matrix = resident_ ? resident_ : push_matrix(pass.device.arena(), pass.dtype);
  linear.weight = weight_in(matrix);
  linear.low_rank = low_rank_in(matrix);
  if (resident_) return;
  for (Source source : needs_weight ? sources_ : std::span<const Source>()) {
    const Tensor rows = linear.weight.slice_rows(source.first_output, source.outputs);
    if (auto* decode = std::get_if<op::Decode>(&source.values)) {
      decode->output = rows;
      pass.device.run(*decode);
    } else {
      pass.device.run(op::Copy{std::get<Tensor>(source.values), rows});
    }
  }
  if (!adapters_.empty()) pass.device.run(op::StageAdapters{linear.low_rank});
}

op::Linear Linear::forward(const Pass& pass, const Activations& input, const Tensor& output) const {
  const Arena::Scope scope(pass.device.arena());
  op::Linear linear{
      .input = input.values, .bias = bias_, .dropout = pass.dropout, .hidden = hidden_in(input), .output = output};
  attach_matrix(pass, linear, static_cast<bool>(output));
  pass.device.run(linear);
  return linear;
}

void Linear::backward(const Pass& pass, const op::Linear& saved, const Activations& d_output,
                      const Tensor& d_input) const {
  const Arena::Scope scope(pass.device.arena());
  op::LinearBackward backward{
      .forward = saved, .d_output = d_output.values, .d_hidden = hidden_in(d_output), .d_input = d_input};
  attach_matrix(pass, backward.forward, true);
  pass.device.run(backward);
}

}  // namespace burnish
