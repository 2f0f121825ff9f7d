#include <cmath>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {
namespace {

double inverse_rms(const Row& x, const op::RmsNorm& norm) {
  return 1 / std::sqrt(dot(x, x) / static_cast<double>(x.size()) + norm.epsilon);
}

Row times_gain(Row row, const op::RmsNorm& norm) {
  for (size_t i = 0; i < row.size(); ++i) row[i] *= double{norm.gain_offset} + norm.gain.row<float>()[i];
  return row;
}

Row normalise(const Row& x, const op::RmsNorm& norm) {
  if (!norm.gain) return x;
  Row y(x.size());
  add_to(y, inverse_rms(x, norm), times_gain(x, norm));
  return y;
}

Row normalise_backward(const Row& x, const op::RmsNorm& norm, const Row& d_y) {
  if (!norm.gain) return d_y;
  const double r = inverse_rms(x, norm);
  const Row g = times_gain(d_y, norm);
  Row d_x(x.size());
  add_to(d_x, r, g);
  add_to(d_x, -r * r * r * dot(g, x) / static_cast<double>(x.size()), x);
  return d_x;
}

Row scaled(Row row, const Tensor& scale) {
  for (double& value : row) value *= scale ? *scale.row<float>() : 1;
  return row;
}

/// Without a gain of the op's own, it is all `ones`.
op::RmsNorm norm_of(const op::HeadNorm& op, std::vector<float>& ones) {
  ones.assign(op.head_size, 1);
  return {op.gain ? op.gain : Tensor{ones.data(), DType::F32, 1, op.head_size, op.head_size}, 0, op.epsilon};
}

/// Turns a head by the token's angles, or back if `direction` is -1.
Row rotate(const Row& x, const op::Rope& op, int64_t token, double direction) {
  const Row rotations = get(op.rotations, op.positions.row<int32_t>()[token]);
  const size_t half = rotations.size() / 2;
  Row y = x;
  for (size_t i = 0; i < half; ++i) {
    const double cos = rotations[i];
    const double sin = direction * rotations[i + half];
    y[i] = x[i] * cos - x[i + half] * sin;
    y[i + half] = x[i + half] * cos + x[i] * sin;
  }
  return y;
}

}  // namespace

void run(const op::AddNorm& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    if (op.addend) {
      Row sum = get(op.input, i);
      add_to(sum, 1, get(op.addend, i));
      put(scaled(sum, op.scale), op.sum, i);
    }
    put(normalise(get(op.addend ? op.sum : op.input, i), op.norm), op.output, i);
    if (op.encoded.codes) put_bytes(get(op.output, i), op.encoded, i);
  }
}

void run(const op::NormBackward& op) {
  for (int64_t i = 0; i < op.input.rows; ++i) {
    Row d_input = normalise_backward(get(op.input, i), op.norm, get(op.d_output, i));
    if (op.d_bypass) add_to(d_input, 1, get(op.d_bypass, i));
    put(scaled(d_input, op.scale), op.d_input, i);
    if (op.encoded.codes) put_bytes(get(op.d_input, i), op.encoded, i);
  }
}

void run(const op::HeadNorm& op) {
  std::vector<float> ones;
  const op::RmsNorm norm = norm_of(op, ones);
  for (int64_t first = 0; first < op.input.columns; first += op.head_size) {
    const auto head = [&](const Tensor& matrix) { return matrix.slice_columns(first, op.head_size); };
    for (int64_t token = 0; token < op.input.rows; ++token) {
      Row y = normalise(get(head(op.input), token), norm);
      const Row gate = op.gate ? get(head(op.gate), token) : Row();
      for (size_t i = 0; i < gate.size(); ++i) y[i] *= activate(op::Activation::Silu, gate[i]).value;
      put(y, head(op.output), token);
    }
  }
}

void run(const op::HeadNormBackward& op) {
  const op::HeadNorm& forward = op.forward;
  std::vector<float> ones;
  const op::RmsNorm norm = norm_of(forward, ones);
  for (int64_t first = 0; first < forward.input.columns; first += forward.head_size) {
    const auto head = [&](const Tensor& matrix) { return matrix.slice_columns(first, forward.head_size); };
    for (int64_t token = 0; token < forward.input.rows; ++token) {
      const Row x = get(head(forward.input), token);
      Row d = get(head(op.d_output), token);
      if (forward.gate) {
        const Row gate = get(head(forward.gate), token);
        Row d_gate = normalise(x, norm);
        for (size_t i = 0; i < gate.size(); ++i) {
          const Activated activated = activate(op::Activation::Silu, gate[i]);
          d_gate[i] *= d[i] * activated.slope;
          d[i] *= activated.value;
        }
        put(d_gate, head(op.d_gate), token);
      }
      put(normalise_backward(x, norm, d), head(op.d_input), token);
    }
  }
}

void run(const op::Rope& op) {
  const int64_t size = op.head_size();
  for (int64_t head = 0; head < op.input.columns / size; ++head) {
    const op::RmsNorm& norm = head < op.query_heads ? op.query_norm : op.key_norm;
    for (int64_t token = 0; token < op.input.rows; ++token) {
      const Row x = normalise(get(op.input.slice_columns(head * size, size), token), norm);
      put(rotate(x, op, token, 1), op.output.slice_columns(head * size, size), token);
    }
  }
  if (op.cache) run(op::appending_of(op));
}

void run(const op::RopeBackward& op) {
  const op::Rope& forward = op.forward;
  const int64_t size = forward.head_size();
  for (int64_t head = 0; head < op.gradient.columns / size; ++head) {
    const op::RmsNorm& norm = head < forward.query_heads ? forward.query_norm : forward.key_norm;
    const Tensor gradient = op.gradient.slice_columns(head * size, size);
    for (int64_t token = 0; token < gradient.rows; ++token) {
      Row d = rotate(get(gradient, token), forward, token, -1);
      if (norm.gain) d = normalise_backward(get(forward.input.slice_columns(head * size, size), token), norm, d);
      put(d, gradient, token);
    }
  }
}

}  // namespace burnish::reference
