// The delta rule, token by token: beside a layer's products it is a small part of the work. Backward needs the states
// in reverse order. It keeps the one at the start of each segment of a sample, and makes a segment's others again.
#include <cmath>

#include "backends/cpu/cpu_ops.h"
#include "backends/cpu/targets.h"
#include "core/arithmetic.h"
#include "ops/delta_gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// With segments of this length, a sample has no more segments than a segment has tokens.
int64_t segment_length(int64_t tokens) { return static_cast<int64_t>(std::ceil(std::sqrt(tokens))); }

op::Decay decay_of(const op::DeltaRule& op, int64_t token, int64_t head) {
  return {op.log_rates.row<float>()[head], op.decay.row<float>(token)[head] + op.decay_bias.row<float>()[head]};
}

/// to = a x + b y
HWY_INLINE void combine(float* to, float a, const float* x, float b, const float* y, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes)
    store(hn::MulAdd(splat(b), load(y + i, count - i), splat(a) * load(x + i, count - i)), to + i, count - i);
}

/// to += b y
HWY_INLINE void add(float* to, float b, const float* y, int64_t count) { combine(to, 1, to, b, y, count); }

/// A query or a key, which counts as x / its length * scale.
struct Direction {
  const float* x;
  int64_t size;
  float scale;
  float inverse_length = op::inverse_length(dot(x, x, size));

  float operator[](int64_t i) const { return x[i] * (inverse_length * scale); }

  /// Adds to `d_x`, given the gradient of what it counts as.
  void add_gradient(const float* d, float* d_x) const {
    const float factor = inverse_length * scale;
    add(d_x, factor, d, size);
    add(d_x, -factor * inverse_length * inverse_length * dot(x, d, size), x, size);
  }
};

/// One token of one value head.
class Token {
 public:
  Token(const op::DeltaRule& op, int64_t token, int64_t head)
      : token_(token),
        head_(head),
        width_(op.value_size()),
        key_column_(head / (op.value_heads() / op.key_heads()) * op.key_size),
        query_{of_keys(op.query), op.key_size, 1 / std::sqrt(static_cast<float>(op.key_size))},
        key_{of_keys(op.key), op.key_size, 1},
        value_(of_values(op.value)),
        strength_(op.strength.row<float>(token)[head]),
        decay_(hn::GetLane(exp(splat(decay_of(op, token, head).log())))) {}

  float* of_keys(const Tensor& matrix) const { return matrix.row<float>(token_) + key_column_; }
  float* of_values(const Tensor& matrix) const { return matrix.row<float>(token_) + head_ * width_; }

  /// after = decay * before + key updateᵀ. The two states may be one, and `output` may be null.
  void advance(const float* before, float* after, float* update, float* output = nullptr) const {
    std::fill_n(update, width_, 0);
    for (int64_t i = 0; i < key_.size; ++i) add(update, key_[i], before + i * width_, width_);
    const float strength = op::logistic(strength_);
    combine(update, strength, value_, -strength * decay_, update, width_);
    if (output != nullptr) std::fill_n(output, width_, 0);
    for (int64_t i = 0; i < key_.size; ++i) {
      combine(after + i * width_, decay_, before + i * width_, key_[i], update, width_);
      if (output != nullptr) add(output, query_[i], after + i * width_, width_);
    }
  }

  /// Turns `d_state` from the gradient of `after` into that of `before`, and returns the gradient of the decay's
  /// logarithm. `spare` has room for a key.
  float go_back(const op::DeltaRuleBackward& op, const float* before, const float* after, const float* update,
                float* d_state, float* spare) const {
    const float* d_output = of_values(op.d_output);
    float* d_value = of_values(op.d_value);
    const float strength = op::logistic(strength_);
    std::fill_n(d_value, width_, 0);
    for (int64_t i = 0; i < key_.size; ++i) {
      add(d_state + i * width_, query_[i], d_output, width_);
      add(d_value, key_[i], d_state + i * width_, width_);
      spare[i] = dot(after + i * width_, d_output, width_);
    }
    query_.add_gradient(spare, of_keys(op.d_query));
    op.d_strength.row<float>(token_)[head_] = op::logistic(-strength_) * dot(d_value, update, width_);
    for (int64_t j = 0; j < width_; ++j) d_value[j] *= strength;

    double d_log_decay = 0;
    for (int64_t i = 0; i < key_.size; ++i) {
      float* d_row = d_state + i * width_;
      spare[i] = dot(d_row, update, width_) - decay_ * dot(before + i * width_, d_value, width_);
      combine(d_row, decay_, d_row, -decay_ * key_[i], d_value, width_);
      d_log_decay += dot(d_row, before + i * width_, width_);
    }
    key_.add_gradient(spare, of_keys(op.d_key));
    return static_cast<float>(d_log_decay);
  }

 private:
  int64_t token_;
  int64_t head_;
  int64_t width_;
  int64_t key_column_;
  Direction query_;
  Direction key_;
  const float* value_;
  float strength_;  ///< Before its sigmoid.
  float decay_;
};

void scan_head(const op::DeltaRule& op, int64_t sample, int64_t head, Scratch scratch) {
  const int64_t size = op.key_size * op.value_size();
  const op::Carry& carry = op.carry;
  float* state = carry.states ? carry.states.row<float>(carry.slots.row<int32_t>()[sample]) + head * size
                              : scratch.take(1, size).row<float>();
  if (!carry.states || carry.earlier.row<int32_t>()[sample] == 0) std::fill_n(state, size, 0);
  auto* update = scratch.take(1, op.value_size()).row<float>();
  const int32_t* offsets = op.offsets.row<int32_t>();
  for (int64_t index = offsets[sample]; index < offsets[sample + 1]; ++index) {
    const Token token(op, index, head);
    token.advance(state, state, update, token.of_values(op.output));
  }
}

/// Adds to the gradients of the head's queries and keys.
void scan_head_backward(const op::DeltaRuleBackward& op, int64_t sample, int64_t head, const Tensor& d_log_decays,
                        Scratch scratch) {
  const op::DeltaRule& forward = op.forward;
  const int64_t start = forward.offsets.row<int32_t>()[sample];
  const int64_t length = forward.offsets.row<int32_t>()[sample + 1] - start;
  const int64_t size = forward.key_size * forward.value_size();
  const int64_t segment = segment_length(length);
  const Tensor starts = scratch.take(ceil_div(length, segment), size);
  const Tensor states = scratch.take(segment, size);
  const Tensor updates = scratch.take(segment, forward.value_size());
  auto* d_state = scratch.take_filled(1, size).row<float>();
  auto* spare = scratch.take(1, forward.key_size).row<float>();

  std::fill_n(starts.row<float>(), size, 0);
  for (int64_t position = 0; position < (starts.rows - 1) * segment; ++position) {
    Token(forward, start + position, head)
        .advance(starts.row<float>(ceil_div(position, segment)), starts.row<float>(position / segment + 1),
                 updates.row<float>());
  }
  for (int64_t index = starts.rows - 1; index >= 0; --index) {
    const int64_t first = start + index * segment;
    const int64_t count = std::min(segment, start + length - first);
    const auto before = [&](int64_t i) { return i == 0 ? starts.row<float>(index) : states.row<float>(i - 1); };
    for (int64_t i = 0; i < count; ++i)
      Token(forward, first + i, head).advance(before(i), states.row<float>(i), updates.row<float>(i));
    for (int64_t i = count - 1; i >= 0; --i) {
      d_log_decays.row<float>(head)[first + i] =
          Token(forward, first + i, head)
              .go_back(op, before(i), states.row<float>(i), updates.row<float>(i), d_state, spare);
    }
  }
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {
namespace {

void decays_backward(const op::DeltaRuleBackward& op, int64_t head, const float* d_log_decays) {
  double d_log_rate = 0;
  double d_bias = 0;
  for (int64_t token = 0; token < op.d_decay.rows; ++token) {
    const op::Decay decay = HWY_NAMESPACE::decay_of(op.forward, token, head);
    d_bias += op.d_decay.row<float>(token)[head] = d_log_decays[token] * decay.slope();
    d_log_rate += d_log_decays[token] * decay.log();
  }
  if (op.d_log_rates) op.d_log_rates.row<float>()[head] += static_cast<float>(d_log_rate);
  if (op.d_decay_bias) op.d_decay_bias.row<float>()[head] += static_cast<float>(d_bias);
}

}  // namespace

HWY_EXPORT(scan_head);
HWY_EXPORT(scan_head_backward);

int64_t workspace_floats(const op::DeltaRule& op, const Team& team) {
  return team.size() * (op.key_size + 1) * op.value_size();
}

int64_t workspace_floats(const op::DeltaRuleBackward& op, const Team& team) {
  const op::DeltaRule& forward = op.forward;
  const int64_t segment = HWY_NAMESPACE::segment_length(forward.key.rows);
  const int64_t of_thread = ((2 * segment + 1) * forward.key_size + segment) * forward.value_size() + forward.key_size;
  return forward.decay.size() + team.size() * of_thread;
}

void run(const op::DeltaRule& op, const Resources& resources) {
  const int64_t heads = op.value_heads();
  resources.team.for_each(op.samples() * heads, [&](int64_t task, int thread) {
    const Scratch own = resources.scratch.share(thread, resources.team.size());
    HWY_DYNAMIC_DISPATCH(scan_head)(op, task / heads, task % heads, own);
  });
}

void run(const op::DeltaRuleBackward& op, const Resources& resources) {
  const op::DeltaRule& forward = op.forward;
  const Team& team = resources.team;
  Scratch scratch = resources.scratch;
  const Tensor d_log_decays = scratch.take(forward.value_heads(), forward.key.rows);
  team.for_rows(op.d_key, [&](int64_t token) {
    for (const Tensor& sums : {op.d_query, op.d_key}) std::fill_n(sums.row<float>(token), sums.columns, 0);
  });
  // One task has all the value heads of a key head, which add to the same gradients.
  const int64_t key_heads = forward.key_heads();
  const int64_t group = forward.value_heads() / key_heads;
  team.for_each(forward.samples() * key_heads, [&](int64_t task, int thread) {
    const Scratch own = scratch.share(thread, team.size());
    for (int64_t member = 0; member < group; ++member)
      HWY_DYNAMIC_DISPATCH(scan_head_backward)(op, task / key_heads, task % key_heads * group + member, d_log_decays,
                                               own);
  });
  team.for_each(d_log_decays.rows,
                [&](int64_t head, int /*thread*/) { decays_backward(op, head, d_log_decays.row<float>(head)); });
}

}  // namespace burnish::cpu
#endif
