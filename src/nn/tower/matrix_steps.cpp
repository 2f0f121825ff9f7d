// The steps that multiply by a matrix.
#include <array>
#include <vector>

#include "nn/linear.h"
#include "nn/tower/step.h"

namespace burnish {
namespace {

using Result = TowerStep::Result;

/// Nothing here lies beside the adapters' columns, so their term takes a product of its own.
Result run_linear(const Linear& linear, const ImagePass& image, const Tensor& input, bool wants_d_input) {
  const Pass pass = image.with_rows(input.rows);
  const Tensor output = pass.push(linear.outputs());
  const Linear::Saved saved = linear.forward(pass, {input, pass.push(linear.ranks())}, output);
  return {output, [=, &linear](const Tensor& d_output) {
            const Tensor d_input = wants_d_input ? pass.push(input.columns) : Tensor{};
            linear.backward(pass, saved, {d_output, pass.push(linear.ranks())}, d_input);
            return d_input;
          }};
}

std::vector<Projection> projections_of(const StepContext& context, std::span<const tower::Linears::Part> parts,
                                       bool has_bias) {
  std::vector<Projection> projections;
  for (const auto& part : parts) projections.push_back({{.path = part.path}, part.outputs, context.inputs, has_bias});
  return projections;
}

class FusedLinears final : public TowerStep {
 public:
  FusedLinears(const StepContext& context, const tower::Linears& spec)
      : linear_(context, projections_of(context, spec.parts, spec.has_bias)), reads_pixels_(context.reads_pixels) {}

  Result forward(const ImagePass& image, const Tensor& input) const override {
    return run_linear(linear_, image, input, !reads_pixels_);
  }
  void stage_adapters(Device& device, bool starts) const override { linear_.stage_adapters(device, starts); }

 private:
  Linear linear_;
  bool reads_pixels_;
};

/// Each has its own bounds for the input, so they cannot be one product.
class ClampedLinears final : public TowerStep {
 public:
  ClampedLinears(const StepContext& context, const tower::Linears& spec) {
    for (const tower::Linears::Part& part : spec.parts) {
      Part& own = parts_.emplace_back(Part{{context, projections_of(context, {&part, 1}, spec.has_bias)}, outputs_});
      for (size_t i = 0; i < part.bounds.size(); ++i)
        own.bounds[i] = context.add_vector({.path = part.bounds[i]}, 1).values;
      outputs_ += part.outputs;
    }
  }

  Result forward(const ImagePass& image, const Tensor& input) const override {
    const Tensor output = image.push(input, outputs_);
    std::vector<Saved> saved;
    for (const auto& [linear, first, bounds] : parts_) {
      const op::Clamp before{input, bounds[0], bounds[1], image.push(input, input.columns)};
      image.device.run(before);
      const Result product = run_linear(linear, image, before.output, true);
      const op::Clamp after{product.output, bounds[2], bounds[3], output.slice_columns(first, linear.outputs())};
      image.device.run(after);
      saved.push_back({before, product, after});
    }
    return {output, [this, saved, &image](const Tensor& d_output) { return backward(image, saved, d_output); }};
  }

  void stage_adapters(Device& device, bool starts) const override {
    for (const Part& part : parts_) part.linear.stage_adapters(device, starts);
  }

 private:
  struct Part {
    Linear linear;
    int64_t first_output;
    std::array<Tensor, 4> bounds{};
  };
  struct Saved {
    op::Clamp before;
    Result product;
    op::Clamp after;
  };

  Tensor backward(const ImagePass& image, std::span<const Saved> saved, const Tensor& d_output) const {
    Device& device = image.device;
    const Tensor d_input = image.push(d_output, parts_.front().linear.inputs());
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Arena::Scope scope(device.arena());
      const Tensor d_product = image.push(d_output, parts_[i].linear.outputs());
      device.run(op::Copy{d_output.slice_columns(parts_[i].first_output, d_product.columns), d_product});
      device.run(op::ClampBackward{saved[i].after, d_product});
      const Tensor d_clamped = saved[i].product.backward(d_product);
      device.run(op::ClampBackward{saved[i].before, d_clamped});
      device.run(i == 0 ? Op(op::Copy{d_clamped, d_input}) : op::Add{d_clamped, d_input});
    }
    return d_input;
  }

  std::vector<Part> parts_;
  int64_t outputs_ = 0;
};

/// output = input weight, which is what the backward of an op::Linear computes, and the other way round.
class TransposedMatrix final : public TowerStep {
 public:
  TransposedMatrix(const StepContext& context, const tower::Matrix& spec)
      : weight_(context.arena.push(context.model.dtype, context.inputs, spec.outputs)),
        d_weight_(context.add_base({.path = spec.path}, Role::Weight, weight_)) {}

  Result forward(const ImagePass& image, const Tensor& input) const override {
    const Tensor output = image.push(input, weight_.columns);
    image.device.run(
        op::LinearBackward{.forward = {.input = output, .weight = weight_}, .d_output = input, .d_input = output});
    return {output, [=, this, &image](const Tensor& d_output) {
              if (d_weight_) image.device.run(op::WeightGradient{input, d_output, d_weight_});
              const Tensor d_input = image.push(input, input.columns);
              image.device.run(op::Linear{.input = d_output, .weight = weight_, .output = d_input});
              return d_input;
            }};
  }

 private:
  Tensor weight_;
  Tensor d_weight_;
};

/// For patches whose values are no whole number of chunks. An optimizer needs the weight without gaps, and a product
/// needs aligned rows. So it lies in fp32, from which a copy may be ragged, and is padded for each product.
class RaggedMatrix final : public TowerStep {
 public:
  RaggedMatrix(const StepContext& context, const tower::Matrix& spec)
      : weight_(context.arena.push(DType::F32, 1, spec.outputs * context.inputs).reshape(spec.outputs, context.inputs)),
        d_weight_(context.add_base({.path = spec.path}, Role::Weight, weight_)) {
    if (!spec.has_bias) return;
    bias_ = context.arena.push(context.model.dtype, 1, spec.outputs);
    d_bias_ = context.add_base({.path = spec.path}, Role::Bias, bias_);
  }

  Result forward(const ImagePass& image, const Tensor& input) const override {
    Device& device = image.device;
    const Tensor pixels{input.data, input.dtype, input.rows, input.stride, input.stride};
    const Tensor output = image.push(input, weight_.rows);
    const Arena::Scope scope(device.arena());
    const Tensor padded = push_padded_zeros(image, image.dtype);
    device.run(op::Copy{weight_, padded.slice_columns(0, weight_.columns)});
    device.run(op::Linear{.input = pixels, .weight = padded, .bias = bias_, .output = output});
    return {output, [=, this, &image](const Tensor& d_output) {
              add_gradients(image, pixels, d_output);
              return Tensor{};
            }};
  }

 private:
  Tensor push_padded_zeros(const ImagePass& image, DType dtype) const {
    const Tensor zeros = image.device.arena().push(dtype, weight_.rows, padded_patch_values(image.spec));
    image.device.run(op::Zero{zeros});
    return zeros;
  }

  void add_gradients(const ImagePass& image, const Tensor& pixels, const Tensor& d_output) const {
    Device& device = image.device;
    if (d_bias_) device.run(op::SumRows{.values = d_output, .total = d_bias_});
    if (!d_weight_) return;
    const Tensor padded = push_padded_zeros(image, DType::F32);
    device.run(op::WeightGradient{d_output, pixels, padded});
    const Tensor flat = device.arena().push(DType::F32, 1, weight_.size());
    device.run(op::Copy{padded.slice_columns(0, weight_.columns), flat.reshape(weight_.rows, weight_.columns)});
    device.run(op::Add{flat, d_weight_.reshape(1, flat.columns)});
  }

  Tensor weight_;
  Tensor d_weight_;
  Tensor bias_;
  Tensor d_bias_;
};

}  // namespace

std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Linears& spec) {
  if (spec.parts.front().bounds.front()) return std::make_unique<ClampedLinears>(context, spec);
  return std::make_unique<FusedLinears>(context, spec);
}

std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Matrix& spec) {
  if (spec.inputs_first) return std::make_unique<TransposedMatrix>(context, spec);
  if (context.reads_pixels && context.inputs != padded_patch_values(context.model.decoder.tower->patches))
    return std::make_unique<RaggedMatrix>(context, spec);
  return make_step(context, tower::Linears{{{spec.path, spec.outputs}}, spec.has_bias});
}

}  // namespace burnish
