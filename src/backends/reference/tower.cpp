#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {
namespace {

double mean_of(const Row& row) {
  return std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size());
}

struct Normalised {
  Row values;
  double deviation = 0;
};

Normalised normalise(const op::LayerNorm& op, int64_t row) {
  Row x = get(op.input, row);
  const double mean = mean_of(x);
  for (double& value : x) value -= mean;
  const double deviation = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + op.epsilon);
  for (double& value : x) value /= deviation;
  return {x, deviation};
}

Activated gelu(const op::Gelu& op, double x) {
  if (!op.is_exact) return activate(op::Activation::GeluTanh, x);
  const double below = (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  return {x * below, below + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi)};
}

}  // namespace

void run(const op::LayerNorm& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    Row output = times(normalise(op, i).values, get(op.gain));
    add_to(output, 1, get(op.bias));
    put(output, op.output, i);
  }
}

void run(const op::LayerNormBackward& op) {
  for (int64_t i = 0; i < op.d_output.rows; ++i) {
    const auto [n, deviation] = normalise(op.forward, i);
    const Row d_output = get(op.d_output, i);
    if (op.gain_terms) put(times(d_output, n), op.gain_terms, i);
    Row g = times(d_output, get(op.forward.gain));
    const double mean = mean_of(g);
    const double along_n = mean_of(times(g, n));
    for (size_t j = 0; j < g.size(); ++j) g[j] = (g[j] - mean - n[j] * along_n) / deviation;
    put(g, op.d_input, i);
  }
}

void run(const op::Gelu& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    Row row = get(op.input, i);
    for (double& x : row) x = gelu(op, x).value;
    put(row, op.output, i);
  }
}

void run(const op::GeluBackward& op) {
  for (int64_t i = 0; i < op.d_output.rows; ++i) {
    Row slopes = get(op.forward.input, i);
    for (double& x : slopes) x = gelu(op.forward, x).slope;
    put(times(slopes, get(op.d_output, i)), op.d_input, i);
  }
}

void run(const op::Clamp& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    Row row = get(op.input, i);
    for (double& x : row) {
      if (x < *op.low.row<float>()) x = *op.low.row<float>();
      if (x > *op.high.row<float>()) x = *op.high.row<float>();
    }
    put(row, op.output, i);
  }
}

void run(const op::ClampBackward& op) {
  for (int64_t i = 0; i < op.gradient.rows; ++i) {
    const Row x = get(op.forward.input, i);
    Row gradient = get(op.gradient, i);
    for (size_t j = 0; j < x.size(); ++j) {
      if (x[j] < *op.forward.low.row<float>() || x[j] > *op.forward.high.row<float>()) gradient[j] = 0;
    }
    put(gradient, op.gradient, i);
  }
}

void run(const op::Standardize& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    Row row = get(op.input, i);
    for (double& x : row) x *= op.scale;
    if (op.shifts) add_to(row, -1, get(op.shifts));
    put(times(row, get(op.factors)), op.output, i);
  }
}

}  // namespace burnish::reference
