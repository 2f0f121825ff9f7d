#include "nn/linear.h"

#include <algorithm>

#include "core/random.h"

namespace burnish {
namespace {

std::unique_ptr<FrozenMatrix> make_matrix(const BuildContext& context, const MatrixShape& shape, bool is_router) {
  const ModelSpec& model = context.model;
  const auto quantized = std::ranges::count_if(
      shape.projections, [&](const auto& projection) { return model.format_of(projection.site) != nullptr; });
  const bool is_uniform = quantized == 0 || quantized == std::ssize(shape.projections);
  const bool is_gate = shape.outputs == 1;
  const bool is_tower = shape.projections.front().site.is_of_tower();
  const bool is_wide = shape.inputs * shape.outputs >= model.narrowest_bytes * (shape.inputs + shape.outputs);
  if (is_byte(model.products) && is_uniform && is_wide && !is_router && !is_gate && !is_tower)
    return make_byte_matrix(context, shape);
  return quantized > 0 ? make_quantized_matrix(context, shape) : make_dense_matrix(context, shape);
}

}  // namespace

Linear::Linear(const BuildContext& context, std::span<const Projection> projections) {
  const ModelSpec& model = context.model;
  for (const Projection& projection : projections) add_projection(context, projection);
  const size_t listed = context.parameters.all().size();
  matrix_ = make_matrix(context, shape_, projections.front().is_router);
  if (projections.front().has_bias) {
    bias_ = context.arena.push(model.dtype, 1, shape_.outputs);
    for (const auto& [site, first, count] : shape_.projections)
      context.add_base(site, Role::Bias, bias_.slice_columns(first, count));
  }
  for (const Parameter& parameter : context.parameters.all().subspan(listed)) {
    if (parameter.gradient) note_trained(parameter);
  }
  if (model.dora && !adapters_.empty()) dora_.emplace(context, shape_);
}

/// Weights that are neighbours take one product together.
void Linear::note_trained(const Parameter& parameter) {
  const int64_t first = std::ranges::find(shape_.projections, parameter.site, &MatrixShape::Slice::site)->first_output;
  if (parameter.role == Role::Weight && !trained_.empty()) {
    Trained& last = trained_.back();
    if (last.first_output + last.gradient.rows == first) {
      last.gradient.rows += parameter.gradient.rows;
      return;
    }
  }
  trained_.push_back({parameter.role, first, parameter.gradient});
}

void Linear::add_projection(const BuildContext& context, const Projection& projection) {
  const ModelSpec& model = context.model;
  const Site site = projection.site;
  if (const auto spec = std::ranges::find(model.adapters, site, &AdapterSpec::site); spec != model.adapters.end()) {
    const Parameter a = context.parameters.add_trainable(site, Role::LoraA, spec->rank, projection.inputs);
    const Parameter b = context.parameters.add_trainable(site, Role::LoraB, projection.outputs, spec->rank);
    const auto dropout_key = static_cast<uint32_t>(random_bits(site.layer, site.path.stream()));
    adapters_.push_back({.a = a.value,
                         .b = b.value,
                         .d_a = a.gradient,
                         .d_b = b.gradient,
                         .first_output = shape_.outputs,
                         .first_rank = shape_.ranks,
                         .scale = spec->scale,
                         .dropout_key = dropout_key});
    shape_.ranks += adapters_.back().padded_rank();
  }
  shape_.projections.push_back({site, shape_.outputs, projection.outputs});
  shape_.inputs = projection.inputs;
  shape_.outputs += projection.outputs;
}

Tensor Linear::hidden_in(const Activations& activations) const {
  return adapters_.empty() ? Tensor{} : activations.spare.slice_columns(0, ranks());
}

void Linear::stage_adapters(Device& device, bool starts_magnitudes) const {
  matrix_->stage(device, adapters_);
  if (dora_) dora_->stage(device, *matrix_, adapters_, starts_magnitudes);
}

bool Linear::takes_glu(const Pass& pass) const {
  const DeviceInfo device = pass.device.backend().info();
  return device.fuses_neighbours && pass.dtype == DType::BF16 && pass.batch.tokens.columns > device.short_pass_tokens &&
         pass.state == nullptr && !dora_ && !byte_format();
}

bool Linear::run_if_fused(const Pass& pass, op::FusedLinear fused) const {
  if (pass.state == nullptr || (dora_ && !pass.adapters_off) || !matrix_->attach_to(fused)) return false;
  fused.bias = bias_;
  if (!pass.adapters_off) fused.adapters = adapters_;
  return pass.run_if_supported(fused);
}

Linear::Saved Linear::forward(const Pass& pass, const Activations& input, const Tensor& output, bool has_hidden,
                              const op::Glu& glu) const {
  if (output && run_if_fused(pass, {.norm = {input.values}, .output = output})) return {};
  Saved saved{{.input = input.values,
               .bias = bias_,
               .dropout = pass.dropout,
               .output = output,
               .generates = pass.state != nullptr}};
  op::Linear& linear = saved.linear;
  // A reference's product keeps the adapters' columns, as zeros, since one of another width may add in another order.
  // So a new adapter's log-probabilities equal its reference's to the bit.
  if (!adapters_.empty() && (!pass.adapters_off || pass.state == nullptr)) {
    linear.low_rank = {adapters_};
    linear.hidden = hidden_in(input);
    linear.has_hidden = has_hidden || pass.adapters_off;
    if (pass.adapters_off) pass.device.run(op::Zero{linear.hidden});
  }
  if (!dora_ || pass.adapters_off) {
    op::Linear with_glu = linear;
    with_glu.glu = glu;
    matrix_->forward(pass.device, with_glu, input.encoded);
    return saved;
  }
  saved.unscaled = push_output(pass);
  linear.bias = {};
  linear.output = saved.unscaled.values;
  matrix_->forward(pass.device, linear, input.encoded);
  if (output) dora_->forward(pass.device, linear.output, bias_, output);
  return saved;
}

void Linear::backward(const Pass& pass, const Saved& saved, const Activations& d_output, const Tensor& d_input,
                      bool has_d_hidden) const {
  if (dora_) dora_->backward(pass.device, adapters_, saved.unscaled.values, d_output.values);
  const Activations& d_product = dora_ ? saved.unscaled : d_output;
  for (const auto& [role, first, gradient] : trained_) {
    if (role == Role::Bias) {
      pass.device.run(op::SumRows{.values = d_output.values.slice_columns(first, gradient.columns), .total = gradient});
    } else {
      matrix_->add_gradient(pass.device,
                            {d_product.values.slice_columns(first, gradient.rows), saved.linear.input, gradient});
    }
  }
  if (!d_input && adapters_.empty()) return;
  matrix_->backward(pass.device,
                    {.forward = saved.linear,
                     .d_output = d_product.values,
                     .d_hidden = hidden_in(d_product),
                     .d_input = d_input,
                     .has_d_hidden = has_d_hidden,
                     .leaves_d_a = saved.linear.has_hidden},
                    d_product.encoded);
}

}  // namespace burnish
