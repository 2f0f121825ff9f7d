// The steps without a matrix: norms, activations, and the two ways from patches to tokens.
#include <utility>

#include "nn/norm.h"
#include "nn/tower/step.h"

namespace burnish {
namespace {

using Result = TowerStep::Result;

template <typename Forward>
std::unique_ptr<TowerStep> step_of(Forward function) {
  struct Step final : TowerStep {
    Forward function;

    explicit Step(Forward given) : function(std::move(given)) {}
    Result forward(const ImagePass& image, const Tensor& input) const override { return function(image, input); }
  };
  return std::make_unique<Step>(std::move(function));
}

std::unique_ptr<TowerStep> make_layer_norm(const StepContext& context, const tower::Norm& spec) {
  const Vector gain = context.add_vector({.path = spec.path}, context.inputs);
  const Vector bias = context.add_vector({.path = spec.path}, context.inputs, Role::Bias);
  return step_of([=](const ImagePass& image, const Tensor& input) {
    const op::LayerNorm norm{input, gain.values, bias.values, spec.epsilon, image.push(input, input.columns)};
    image.device.run(norm);
    return Result{norm.output, [=, &image](const Tensor& d_output) {
                    const Tensor d_input = image.push(input, input.columns);
                    const Arena::Scope scope(image.device.arena());
                    const Tensor terms = gain.gradient ? image.push(input, input.columns) : Tensor{};
                    image.device.run(op::LayerNormBackward{norm, d_output, d_input, terms});
                    if (terms) image.device.run(op::SumRows{.values = terms, .total = gain.gradient});
                    if (bias.gradient) image.device.run(op::SumRows{.values = d_output, .total = bias.gradient});
                    return d_input;
                  }};
  });
}

std::unique_ptr<TowerStep> make_rms_norm(const StepContext& context, const tower::Norm& spec) {
  Norm norm(context, {.path = spec.path}, context.inputs);
  norm.norm = {norm.norm.gain, spec.gain_offset, spec.epsilon};
  if (!norm) {  // Without a gain, the op would not normalise.
    norm.norm = {context.arena.push(DType::F32, 1, context.inputs), 1, spec.epsilon};
    context.device.run(op::Zero{norm.norm.gain});
  }
  return step_of([=](const ImagePass& image, const Tensor& input) {
    const Tensor output = norm.apply(image.with_rows(input.rows), input);
    return Result{output, [=, &image](const Tensor& d_output) {
                    const Tensor d_input = image.push(input, input.columns);
                    norm.backward(image.device, {.input = input, .d_output = d_output, .d_input = d_input});
                    return d_input;
                  }};
  });
}

/// The same values in another shape. They are copied only if their rows have gaps.
Tensor reshaped(const ImagePass& image, const Tensor& matrix, int64_t rows) {
  Tensor whole = matrix;
  if (!matrix.is_contiguous()) {
    whole = image.with_rows(rows).push_contiguous(image.dtype, matrix.rows, matrix.columns);
    image.device.run(op::Copy{matrix, whole});
  }
  return whole.reshape(rows, matrix.size() / rows);
}

}  // namespace

std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Norm& spec) {
  return spec.is_layer_norm ? make_layer_norm(context, spec) : make_rms_norm(context, spec);
}

std::unique_ptr<TowerStep> make_step(const StepContext& /*context*/, const tower::Gelu& spec) {
  return step_of([=](const ImagePass& image, const Tensor& input) {
    const op::Gelu gelu{input, spec.is_exact, image.push(input, input.columns)};
    image.device.run(gelu);
    return Result{gelu.output, [=, &image](const Tensor& d_output) {
                    const Tensor d_input = image.push(input, input.columns);
                    image.device.run(op::GeluBackward{gelu, d_output, d_input});
                    return d_input;
                  }};
  });
}

std::unique_ptr<TowerStep> make_step(const StepContext& /*context*/, const tower::Glu& spec) {
  return step_of([=](const ImagePass& image, const Tensor& input) {
    const int64_t width = input.columns / 2;
    const op::Glu glu{input.slice_columns(0, width), input.slice_columns(width, width), spec.activation,
                      image.push(input, width)};
    image.device.run(glu);
    return Result{glu.output, [=, &image](const Tensor& d_output) {
                    image.device.run(op::GluBackward{glu, d_output, glu.gate, glu.up});
                    return input;
                  }};
  });
}

std::unique_ptr<TowerStep> make_step(const StepContext& /*context*/, const tower::Pool& spec) {
  return step_of([=](const ImagePass& image, const Tensor& input) {
    const float scale = spec.scale / static_cast<float>(image.spec.per_token());
    const Tensor output = image.with_rows(image.grid.tokens()).push(input.columns);
    image.device.run(op::GatherRows{
        .source = input, .indices = image.counting, .scale = scale, .output = output, .starts = image.token_starts});
    return Result{output, [=, &image](const Tensor& d_output) {
                    const Tensor d_input = image.push(input, input.columns);
                    image.device.run(op::GatherRows{d_output, image.token_of_patch, scale, d_input});
                    return d_input;
                  }};
  });
}

std::unique_ptr<TowerStep> make_step(const StepContext& /*context*/, const tower::Join& /*spec*/) {
  return step_of([](const ImagePass& image, const Tensor& input) {
    return Result{reshaped(image, input, image.grid.tokens()),
                  [=, &image](const Tensor& d_output) { return reshaped(image, d_output, input.rows); }};
  });
}

std::unique_ptr<TowerStep> make_step(const StepContext& context, const tower::Standardize& spec) {
  const Tensor shifts = context.add_vector({.path = spec.shifts}, context.inputs).values;
  const Tensor factors = context.add_vector({.path = spec.factors}, context.inputs).values;
  return step_of([=](const ImagePass& image, const Tensor& input) {
    const auto apply = [=, &image](const Tensor& values, const Tensor& shifted_by) {
      const Tensor output = image.push(values, values.columns);
      image.device.run(op::Standardize{values, spec.scale, shifted_by, factors, output});
      return output;
    };
    return Result{apply(input, shifts), [=](const Tensor& d_output) { return apply(d_output, {}); }};
  });
}

}  // namespace burnish
