// Experts take turns, and all the threads share each one's product.
#include <algorithm>
#include <numeric>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/product.h"
#include "ops/mxfp4.h"
#include "ops/routing.h"

namespace burnish::cpu {
namespace {

/// Calls visit(expert, rows_in), for each expert that has rows. rows_in(matrix) gives them.
template <typename Visit>
void for_each_expert(const Tensor& offsets, Visit visit) {
  const int32_t* starts = offsets.row<int32_t>();
  for (int64_t expert = 0; expert + 1 < offsets.columns; ++expert) {
    const int64_t count = starts[expert + 1] - starts[expert];
    if (count > 0) visit(expert, [&](const Tensor& matrix) { return matrix.slice_rows(starts[expert], count); });
  }
}

auto route_of(const op::Route& op, int64_t token) {
  const auto logit = [logits = op.logits.row<float>(token)](int e) { return logits[e]; };
  return TokenRoute<decltype(logit)>{op, token, logit};
}

void decode_row(const uint8_t* codes, std::span<const uint8_t> exponents, float* values) {
  for (const uint8_t exponent : exponents) {
    const float scale = mxfp4_scale(exponent);
    for (int i = 0; i < kMxfp4Block / 2; ++i, ++codes) {
      *values++ = scale * mxfp4_unit(*codes);
      *values++ = scale * mxfp4_unit(*codes >> 4);
    }
  }
}

Tensor matrix_of(const op::ExpertLinear& op, int64_t expert, const Team& team, Scratch& scratch) {
  const int64_t rows = op.weight.rows / op.experts();
  const Tensor stored = op.weight.slice_rows(expert * rows, rows);
  if (!op.exponents) return stored;
  const Tensor decoded = scratch.take(rows, 2 * stored.columns);
  team.for_rows(decoded, [&](int64_t row) {
    const std::span exponents(op.exponents.row<uint8_t>(expert * rows + row), op.exponents.columns);
    decode_row(stored.row<uint8_t>(row), exponents, decoded.row<float>(row));
  });
  return decoded;
}

}  // namespace

void run(const op::Route& op, const Resources& resources) {
  resources.team.for_rows(op.logits, [&](int64_t token) {
    const auto route = route_of(op, token);
    route.choose();
    route.weigh();
  });
  // A counting sort. Each offset starts at its expert's end, and falls as the choices are placed from the last.
  const op::Routing& routing = op.routing;
  const std::span experts(routing.experts.row<int32_t>(), routing.experts.size());
  const std::span offsets(routing.offsets.row<int32_t>(), routing.offsets.columns);
  std::ranges::fill(offsets, 0);
  for (const int32_t expert : experts) ++offsets[expert];
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  for (int64_t choice = std::ssize(experts) - 1; choice >= 0; --choice) {
    const int32_t row = routing.rows.row<int32_t>()[choice] = --offsets[experts[choice]];
    routing.tokens.row<int32_t>()[row] = static_cast<int32_t>(choice / routing.experts.columns);
  }
}

void run(const op::RouteBackward& op, const Resources& resources) {
  resources.team.for_rows(op.d_logits, [&](int64_t token) {
    const auto route = route_of(op.forward, token);
    const float divisor = route.divisor();
    for (int e = 0; e < op.d_logits.columns; ++e) {
      const auto [d_logit, d_scale] = route.gradients(op.d_weights, e, divisor);
      op.d_logits.row<float>(token)[e] = d_logit;
      if (op.d_expert_scales) op.d_expert_scales.row<float>(token)[e] = d_scale;
    }
  });
}

int64_t workspace_floats(const op::ExpertLinear& op, const Team& team) {
  return product_floats(team) + (op.exponents ? op.input.columns * op.output.columns : 0);
}

void run(const op::ExpertLinear& op, const Resources& resources) {
  const Team& team = resources.team;
  for_each_expert(op.offsets, [&](int64_t expert, auto rows_in) {
    Scratch scratch = resources.scratch;
    const Tensor matrix = matrix_of(op, expert, team, scratch);
    const Tensor output = rows_in(op.output);
    multiply(team, scratch, {{rows_in(op.input)}, {matrix, !op.inputs_first}, output, op.accumulate});
    if (!op.bias && op.scale == 1) return;
    team.for_rows(output, [&](int64_t row) {
      auto* values = output.row<float>(row);
      for (int64_t i = 0; i < output.columns; ++i)
        values[i] = op.scale * values[i] + (op.bias ? op.bias.row<float>(expert)[i] : 0);
    });
  });
}

int64_t workspace_floats(const op::ExpertGradient& /*op*/, const Team& team) { return product_floats(team); }

void run(const op::ExpertGradient& op, const Resources& resources) {
  for_each_expert(op.offsets, [&](int64_t expert, auto rows_in) {
    const Tensor d_weight = op.d_weight.slice_rows(expert * op.left.columns, op.left.columns);
    run(op::WeightGradient{rows_in(op.left), rows_in(op.right), d_weight}, resources);
  });
}

void run(const op::MixRows& op, const Resources& resources) {
  const int64_t width = op.output.columns;
  resources.team.for_rows(op.output, [&](int64_t token) {
    auto* output = op.output.row<float>(token);
    for (int64_t i = 0; i < width; ++i) output[i] = op.addend ? op.addend.row<float>(token)[i] : 0;
    for (int64_t j = 0; j < op.rows.columns; ++j) {
      const float* source = op.source.row<float>(op.rows.row<int32_t>(token)[j]);
      const float weight = op.weights ? op.weights.row<float>(token)[j] : 1;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) output[i] += weight * source[i];
    }
  });
}

void run(const op::MixRowsBackward& op, const Resources& resources) {
  const op::MixRows& forward = op.forward;
  const int64_t width = op.d_output.columns;
  resources.team.for_rows(op.d_output, [&](int64_t token) {
    const float* d_output = op.d_output.row<float>(token);
    for (int64_t j = 0; j < forward.rows.columns; ++j) {
      auto* source = forward.source.row<float>(forward.rows.row<int32_t>(token)[j]);
      const float weight = forward.weights.row<float>(token)[j];
      float sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = 0; i < width; ++i) {
        sum += d_output[i] * source[i];
        source[i] = weight * d_output[i];
      }
      op.d_weights.row<float>(token)[j] = sum;
    }
  });
}

}  // namespace burnish::cpu
