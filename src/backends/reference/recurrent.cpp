#include <algorithm>
#include <cmath>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// The sample's row of the states, or in training nothing.
Tensor slot_of(const op::Carry& carry, int64_t sample) {
  return carry.states ? carry.states.slice_rows(carry.slots.row<int32_t>()[sample], 1) : Tensor{};
}

/// So many values of the sample's state, from `first` on.
Row starting_state(const op::Carry& carry, int64_t sample, int64_t first, int64_t count) {
  const bool goes_on = carry.states && carry.earlier.row<int32_t>()[sample] > 0;
  return goes_on ? get(slot_of(carry, sample).slice_columns(first, count)) : Row(count);
}

/// u for one sample, after taps - 1 rows of its state.
std::vector<Row> convolved_rows(const op::Convolve& op, int64_t sample) {
  const int32_t* offsets = op.offsets.row<int32_t>();
  std::vector<Row> u;
  u.reserve(op.taps() - 1 + offsets[sample + 1] - offsets[sample]);
  for (int64_t j = 0; j + 1 < op.taps(); ++j)
    u.push_back(starting_state(op.carry, sample, j * op.input.columns, op.input.columns));
  for (int64_t token = offsets[sample]; token < offsets[sample + 1]; ++token)
    u.push_back(op.input_gate ? times(get(op.input, token), get(op.input_gate, token)) : get(op.input, token));
  return u;
}

Row convolution_at(const std::vector<Row>& u, const std::vector<Row>& taps, int64_t position) {
  Row c(u.front().size());
  for (size_t j = 0; j < taps.size(); ++j) add_to(c, 1, times(u[position + j], taps[j]));
  return c;
}

/// x / sqrt(sum(x²) + epsilon) * scale
struct Unit {
  Row x;
  double scale;

  double inverse_length() const { return 1 / std::sqrt(dot(x, x) + op::DeltaRule::kEpsilon); }
  Row value() const { return times(x, Row(x.size(), scale * inverse_length())); }
  Row backward(const Row& d) const {
    const double r = inverse_length();
    Row d_x(x.size());
    add_to(d_x, scale * r, d);
    add_to(d_x, -scale * r * r * r * dot(x, d), x);
    return d_x;
  }
};

/// [key size, value size]
struct State {
  Row values;

  /// Calls visit(index of the value, row, column).
  template <typename Visit>
  static void for_each(const Row& key, const Row& value, Visit visit) {
    for (size_t i = 0; i < key.size(); ++i) {
      for (size_t j = 0; j < value.size(); ++j) visit(i * value.size() + j, i, j);
    }
  }

  Row transposed_times(const Row& k) const {
    Row y(values.size() / k.size());
    for_each(k, y, [&](size_t at, size_t i, size_t j) { y[j] += values[at] * k[i]; });
    return y;
  }
  Row times(const Row& v) const {
    Row y(values.size() / v.size());
    for_each(y, v, [&](size_t at, size_t i, size_t j) { y[i] += values[at] * v[j]; });
    return y;
  }
  void add_outer(double factor, const Row& k, const Row& v) {
    for_each(k, v, [&](size_t at, size_t i, size_t j) { values[at] += factor * k[i] * v[j]; });
  }
  void scale(double factor) {
    for (double& value : values) value *= factor;
  }
};

Tensor key_head(const op::DeltaRule& op, const Tensor& matrix, int64_t value_head) {
  return matrix.slice_columns(value_head / (op.value_heads() / op.key_heads()) * op.key_size, op.key_size);
}

Tensor value_head(const op::DeltaRule& op, const Tensor& matrix, int64_t head) {
  return matrix.slice_columns(head * op.value_size(), op.value_size());
}

/// One token of one value head.
struct Step {
  Unit query;
  Unit key;
  double rate;
  double decay;  ///< With its bias.
  double strength;
  State decayed;
  Row error;  ///< value - Sᵀ k

  double log_decay() const { return -rate * (std::max(decay, 0.0) + std::log1p(std::exp(-std::abs(decay)))); }

  /// Moves `state` past the token.
  Step(const op::DeltaRule& op, int64_t token, int64_t head, State& state)
      : query{get(key_head(op, op.query, head), token), 1 / std::sqrt(op.key_size)},
        key{get(key_head(op, op.key, head), token), 1},
        rate(std::exp(get(op.log_rates)[head])),
        decay(get(op.decay, token)[head] + get(op.decay_bias)[head]),
        strength(sigmoid(get(op.strength, token)[head])),
        error(get(value_head(op, op.value, head), token)) {
    state.scale(std::exp(log_decay()));
    decayed = state;
    add_to(error, -1, state.transposed_times(key.value()));
    state.add_outer(strength, key.value(), error);
  }
};

/// What the value heads of a key head add up, for each token.
struct KeyGradients {
  std::vector<Row> query;
  std::vector<Row> key;
};

void add_to_element(const Tensor& vector, int64_t index, double value) {
  if (vector) vector.row<float>()[index] += static_cast<float>(value);
}

void delta_rule_backward(const op::DeltaRuleBackward& op, int64_t head, int64_t first, int64_t end,
                         KeyGradients& sums) {
  const op::DeltaRule& forward = op.forward;
  State state{Row(forward.key_size * forward.value_size())};
  State d_state = state;
  std::vector<Step> steps;
  steps.reserve(end - first);
  for (int64_t token = first; token < end; ++token) steps.emplace_back(forward, token, head, state);

  double d_log_rate = 0;
  double d_bias = 0;
  for (int64_t token = end - 1; token >= first; --token) {
    const Step& step = steps[token - first];
    const Row k = step.key.value();
    const Row d_output = get(value_head(forward, op.d_output, head), token);
    state = step.decayed;
    state.add_outer(step.strength, k, step.error);
    add_to(sums.query[token], 1, step.query.backward(state.times(d_output)));
    d_state.add_outer(1, step.query.value(), d_output);

    const Row d_update = d_state.transposed_times(k);
    const Row d_value = times(d_update, Row(d_update.size(), step.strength));
    add_to(sums.key[token], step.strength, step.key.backward(d_state.times(step.error)));
    add_to(sums.key[token], -1, step.key.backward(step.decayed.times(d_value)));
    put(d_value, value_head(forward, op.d_value, head), token);
    put({dot(d_value, step.error) * (1 - step.strength)}, op.d_strength.slice_columns(head, 1), token);
    d_state.add_outer(-1, k, d_value);

    const double d_log_decay = dot(d_state.values, step.decayed.values);
    const double d_decay = -d_log_decay * step.rate * sigmoid(step.decay);
    put({d_decay}, op.d_decay.slice_columns(head, 1), token);
    d_log_rate += d_log_decay * step.log_decay();
    d_bias += d_decay;
    d_state.scale(std::exp(step.log_decay()));
  }
  add_to_element(op.d_log_rates, head, d_log_rate);
  add_to_element(op.d_decay_bias, head, d_bias);
}

}  // namespace

void run(const op::Convolve& op) {
  const std::vector<Row> taps = rows_of(op.weight, true);
  const int32_t* offsets = op.offsets.row<int32_t>();
  for (int64_t sample = 0; sample < op.samples(); ++sample) {
    const std::vector<Row> u = convolved_rows(op, sample);
    const int64_t length = offsets[sample + 1] - offsets[sample];
    for (int64_t position = 0; position < length; ++position) {
      const int64_t token = offsets[sample] + position;
      const Row c = convolution_at(u, taps, position);
      Row gate = op.output_gate ? get(op.output_gate, token) : c;
      if (!op.output_gate) std::ranges::transform(c, gate.begin(), sigmoid);
      put(times(c, gate), op.output, token);
    }
    for (int64_t j = 0; op.carry.states && j + 1 < op.taps(); ++j)
      put(u[length + j], slot_of(op.carry, sample).slice_columns(j * op.input.columns, op.input.columns));
  }
}

void run(const op::ConvolveBackward& op) {
  const op::Convolve& forward = op.forward;
  const std::vector<Row> taps = rows_of(forward.weight, true);
  std::vector<Row> d_taps(taps.size(), Row(forward.input.columns));
  const int32_t* offsets = forward.offsets.row<int32_t>();
  for (int64_t sample = 0; sample < forward.samples(); ++sample) {
    const std::vector<Row> u = convolved_rows(forward, sample);
    std::vector<Row> d_u(u.size(), Row(forward.input.columns));
    for (int64_t token = offsets[sample]; token < offsets[sample + 1]; ++token) {
      const int64_t position = token - offsets[sample];
      const Row c = convolution_at(u, taps, position);
      Row d_c = get(op.d_output, token);
      if (forward.output_gate) {
        put(times(d_c, c), op.d_output_gate, token);
        d_c = times(d_c, get(forward.output_gate, token));
      } else {
        for (size_t i = 0; i < c.size(); ++i) d_c[i] *= sigmoid(c[i]) * (1 + c[i] * sigmoid(-c[i]));
      }
      for (size_t j = 0; j < taps.size(); ++j) {
        add_to(d_u[position + j], 1, times(d_c, taps[j]));
        add_to(d_taps[j], 1, times(d_c, u[position + j]));
      }
    }
    for (int64_t token = offsets[sample]; token < offsets[sample + 1]; ++token) {
      const Row& d = d_u[token - offsets[sample] + forward.taps() - 1];
      put(forward.input_gate ? times(d, get(forward.input_gate, token)) : d, op.d_input, token);
      if (forward.input_gate) put(times(d, get(forward.input, token)), op.d_input_gate, token);
    }
  }
  for (int64_t i = 0; i < op.d_weight.size(); ++i)
    add_to_element(op.d_weight, i, d_taps[i % forward.taps()][i / forward.taps()]);
}

void run(const op::DeltaRule& op) {
  const int32_t* offsets = op.offsets.row<int32_t>();
  const int64_t size = op.key_size * op.value_size();
  for (int64_t sample = 0; sample < op.samples(); ++sample) {
    for (int64_t head = 0; head < op.value_heads(); ++head) {
      State state{starting_state(op.carry, sample, head * size, size)};
      for (int64_t token = offsets[sample]; token < offsets[sample + 1]; ++token) {
        const Step step(op, token, head, state);
        put(state.transposed_times(step.query.value()), value_head(op, op.output, head), token);
      }
      if (op.carry.states) put(state.values, slot_of(op.carry, sample).slice_columns(head * size, size));
    }
  }
}

void run(const op::DeltaRuleBackward& op) {
  const op::DeltaRule& forward = op.forward;
  const int32_t* offsets = forward.offsets.row<int32_t>();
  const int64_t group = forward.value_heads() / forward.key_heads();
  for (int64_t first = 0; first < forward.value_heads(); first += group) {
    const std::vector<Row> zeros(forward.key.rows, Row(forward.key_size));
    KeyGradients sums{zeros, zeros};
    for (int64_t head = first; head < first + group; ++head) {
      for (int64_t sample = 0; sample < forward.samples(); ++sample)
        delta_rule_backward(op, head, offsets[sample], offsets[sample + 1], sums);
    }
    for (int64_t token = 0; token < forward.key.rows; ++token) {
      put(sums.query[token], key_head(forward, op.d_query, first), token);
      put(sums.key[token], key_head(forward, op.d_key, first), token);
    }
  }
}

}  // namespace burnish::reference
