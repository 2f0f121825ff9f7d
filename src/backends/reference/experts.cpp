#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backends/reference/reference_ops.h"
#include "ops/mxfp4.h"

namespace burnish::reference {
namespace {

double sigmoid_of(const op::Route& op, double logit) {
  return activate(op::Activation::Sigmoid, op.logit_scale * logit).value;
}

bool is_in_divisor(const op::Route& op, int64_t token, int32_t expert) {
  const std::span chosen(op.routing.experts.row<int32_t>(token), op.routing.experts.columns);
  return op.among_chosen ? std::ranges::count(chosen, expert) > 0 : op.scoring == op::Scoring::Softmax;
}

/// score / divisor, for all the experts.
Row shares_of(const op::Route& op, int64_t token) {
  Row scores = get(op.logits, token);
  const double best = scores[*op.routing.experts.row<int32_t>(token)];
  double divisor = op.among_chosen || op.scoring == op::Scoring::Softmax ? op::Route::kLeastSum : 1;
  for (int32_t e = 0; e < std::ssize(scores); ++e) {
    double& score = scores[e];
    score = op.scoring == op::Scoring::Softmax ? std::exp(op.logit_scale * (score - best)) : sigmoid_of(op, score);
    if (is_in_divisor(op, token, e)) divisor += score;
  }
  for (double& score : scores) score /= divisor;
  return scores;
}

double factor_of(const op::Route& op, int32_t expert) {
  return double{op.scale} * (op.expert_scales ? op.expert_scales.row<float>()[expert] : 1);
}

void sort_into_rows(const op::Routing& routing) {
  int32_t row = 0;
  for (int32_t expert = 0; expert < routing.offsets.columns; ++expert) {
    routing.offsets.row<int32_t>()[expert] = row;
    for (int64_t choice = 0; choice < routing.experts.size(); ++choice) {
      if (routing.experts.row<int32_t>()[choice] != expert) continue;
      routing.rows.row<int32_t>()[choice] = row;
      routing.tokens.row<int32_t>()[row++] = static_cast<int32_t>(choice / routing.experts.columns);
    }
  }
}

std::vector<Row> matrix_of(const op::ExpertLinear& op, int64_t expert) {
  std::vector<Row> rows(op.weight.rows / op.experts());
  int64_t row = expert * std::ssize(rows);
  for (Row& values : rows) {
    if (!op.exponents) values = get(op.weight, row);
    for (int64_t j = 0; op.exponents && j < 2 * op.weight.columns; ++j)
      values.push_back(mxfp4_value(op.weight, op.exponents, row, j));
    ++row;
  }
  return rows;
}

struct Clamped {
  double gate;
  double up;
  double sigmoid;

  Clamped(const Row& input, size_t i)
      : gate(std::min<double>(input[2 * i], op::ClampedGlu::kLimit)),
        up(std::clamp<double>(input[2 * i + 1], -op::ClampedGlu::kLimit, op::ClampedGlu::kLimit)),
        sigmoid(1 / (1 + std::exp(-op::ClampedGlu::kSharpness * gate))) {}
};

}  // namespace

void run(const op::Route& op) {
  const op::Routing& routing = op.routing;
  for (int64_t token = 0; token < op.logits.rows; ++token) {
    Row ranks = get(op.logits, token);
    for (int64_t e = 0; e < op.choice_bias.columns; ++e)
      ranks[e] = sigmoid_of(op, ranks[e]) + op.choice_bias.row<float>()[e];
    std::vector<int32_t> order(ranks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t e) { return std::pair(-std::fmin(ranks[e], INFINITY), e); });
    std::copy_n(order.begin(), routing.experts.columns, routing.experts.row<int32_t>(token));
    const Row shares = shares_of(op, token);
    for (int64_t j = 0; j < routing.experts.columns; ++j)
      routing.weights.row<float>(token)[j] = static_cast<float>(factor_of(op, order[j]) * shares[order[j]]);
  }
  sort_into_rows(routing);
}

void run(const op::RouteBackward& op) {
  const op::Route& forward = op.forward;
  for (int64_t token = 0; token < op.d_logits.rows; ++token) {
    const Row logits = get(forward.logits, token);
    const Row shares = shares_of(forward, token);
    const Row d_weights = get(op.d_weights, token);
    const double through_divisor = dot(get(forward.routing.weights, token), d_weights);
    Row d(shares.size());
    for (size_t j = 0; j < d_weights.size(); ++j) d[forward.routing.experts.row<int32_t>(token)[j]] = d_weights[j];
    Row d_scales(shares.size());
    for (int32_t e = 0; e < std::ssize(shares); ++e) {
      d_scales[e] = forward.scale * shares[e] * d[e];
      d[e] = factor_of(forward, e) * d[e] - (is_in_divisor(forward, token, e) ? through_divisor : 0);
      d[e] *= forward.logit_scale * shares[e];
      if (forward.scoring == op::Scoring::Sigmoid) d[e] *= sigmoid_of(forward, -logits[e]);
    }
    put(d, op.d_logits, token);
    if (op.d_expert_scales) put(d_scales, op.d_expert_scales, token);
  }
}

void run(const op::ExpertLinear& op) {
  const int32_t* offsets = op.offsets.row<int32_t>();
  for (int64_t expert = 0; expert < op.experts(); ++expert) {
    const std::vector<Row> matrix = matrix_of(op, expert);
    for (int64_t row = offsets[expert]; row < offsets[expert + 1]; ++row) {
      const Row input = get(op.input, row);
      Row output = op.accumulate ? get(op.output, row) : Row(op.output.columns);
      if (op.bias) add_to(output, 1, get(op.bias, expert));
      for (size_t i = 0; i < matrix.size(); ++i) {
        if (op.inputs_first) add_to(output, op.scale * input[i], matrix[i]);
        if (!op.inputs_first) output[i] += op.scale * dot(input, matrix[i]);
      }
      put(output, op.output, row);
    }
  }
}

void run(const op::ExpertGradient& op) {
  const int32_t* offsets = op.offsets.row<int32_t>();
  for (int64_t expert = 0; expert + 1 < op.offsets.columns; ++expert) {
    const int64_t count = offsets[expert + 1] - offsets[expert];
    run(op::WeightGradient{op.left.slice_rows(offsets[expert], count), op.right.slice_rows(offsets[expert], count),
                           op.d_weight.slice_rows(expert * op.left.columns, op.left.columns)});
  }
}

void run(const op::ClampedGlu& op) {
  for (int64_t row = 0; row < op.input.rows; ++row) {
    const Row input = get(op.input, row);
    Row output(op.output.columns);
    for (size_t i = 0; i < output.size(); ++i) {
      const Clamped c(input, i);
      output[i] = c.gate * c.sigmoid * (c.up + 1);
    }
    put(output, op.output, row);
  }
}

void run(const op::ClampedGluBackward& op) {
  for (int64_t row = 0; row < op.d_output.rows; ++row) {
    const Row input = get(op.forward.input, row);
    const Row d_output = get(op.d_output, row);
    Row d_input(input.size());
    for (size_t i = 0; i < d_output.size(); ++i) {
      const Clamped c(input, i);
      const double slope = c.sigmoid * (1 + op::ClampedGlu::kSharpness * c.gate * (1 - c.sigmoid));
      if (c.gate == input[2 * i]) d_input[2 * i] = d_output[i] * (c.up + 1) * slope;
      if (c.up == input[2 * i + 1]) d_input[2 * i + 1] = d_output[i] * c.gate * c.sigmoid;
    }
    put(d_input, op.forward.input, row);
  }
}

void run(const op::MixRows& op) {
  for (int64_t token = 0; token < op.output.rows; ++token) {
    Row sum = op.addend ? get(op.addend, token) : Row(op.output.columns);
    for (int64_t j = 0; j < op.rows.columns; ++j)
      add_to(sum, op.weights ? op.weights.row<float>(token)[j] : 1, get(op.source, op.rows.row<int32_t>(token)[j]));
    put(sum, op.output, token);
  }
}

void run(const op::MixRowsBackward& op) {
  const op::MixRows& forward = op.forward;
  for (int64_t token = 0; token < op.d_output.rows; ++token) {
    const Row d_output = get(op.d_output, token);
    for (int64_t j = 0; j < forward.rows.columns; ++j) {
      const int32_t row = forward.rows.row<int32_t>(token)[j];
      op.d_weights.row<float>(token)[j] = static_cast<float>(dot(d_output, get(forward.source, row)));
      Row d_source(d_output.size());
      add_to(d_source, forward.weights.row<float>(token)[j], d_output);
      put(d_source, forward.source, row);
    }
  }
}

}  // namespace burnish::reference
