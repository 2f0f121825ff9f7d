// The delta rule token by token, in fp32, with a block for each head of each sample. With the update
// n = strength * (value - Sᵀ k), a token does S = decay * S + k nᵀ. The columns of S are independent of each other, and
// once n is known so are its rows. A thread holds one or the other, whichever leaves it a whole sum to itself.
#include <algorithm>

#include "backends/gpu/delta_rule.h"

namespace burnish::gpu {
namespace {

/// A row or a column of a state, in registers.
struct StateLine {
  int size;
  float values[kMaxStateSize] = {};

  /// Calls visit(value, index).
  template <typename Visit>
  BURNISH_DEVICE void for_each(Visit visit) {
    BURNISH_UNROLL
    for (int first = 0; first < kMaxStateSize; first += kLanes) {
      if (first >= size) continue;
      BURNISH_UNROLL
      for (int i = 0; i < kLanes; ++i) visit(values[first + i], first + i);
    }
  }

  BURNISH_DEVICE float dot(const float* other, int step = 1) {
    float sums[4] = {};
    for_each([&](float value, int i) { sums[i % 4] = fmaf(value, other[i * step], sums[i % 4]); });
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  BURNISH_DEVICE void add(float factor, const float* other) {
    for_each([&](float& value, int i) { value = fmaf(factor, other[i], value); });
  }
  BURNISH_DEVICE void scale(float factor) {
    for_each([&](float& value, int /*i*/) { value *= factor; });
  }
};

/// One token's vectors, in shared memory, with zeros up to the number of threads.
struct alignas(16) TokenVectors {
  float query[kMaxStateSize];
  float key[kMaxStateSize];
  float update[kMaxStateSize];
  float d_output[kMaxStateSize];
  float d_value[kMaxStateSize];
};

/// The block's head and sample.
struct HeadWalk {
  const op::DeltaRule& op;
  const DeltaShape& shape;
  int sample = block_index() / shape.heads;
  int head = block_index() % shape.heads;
  int first = *at<int32_t>(op.offsets, 0, sample);
  int end = *at<int32_t>(op.offsets, 0, sample + 1);
  TokenVectors& shared = *reinterpret_cast<TokenVectors*>(shared_memory() + kReduceBytes);

  static LaunchShape launch_shape(const op::DeltaRule& op) {
    return {op.samples() * op.value_heads(), static_cast<int>(std::max(op.key_size, op.value_size())),
            kReduceBytes + sizeof(TokenVectors)};
  }

  struct Token {
    float query_scale;
    float key_scale;
    float decay;
    float strength;  ///< Before its sigmoid.
  };

  BURNISH_DEVICE bool has_row() const { return thread_index() < shape.key_size; }
  BURNISH_DEVICE bool has_column() const { return thread_index() < shape.value_size; }

  /// This thread's place in a matrix that is shaped like the values.
  BURNISH_DEVICE float read(const Tensor& matrix, int token) const {
    return has_column() ? value_at(matrix, token, head * shape.value_size + thread_index()) : 0;
  }
  BURNISH_DEVICE void write(float value, const Tensor& matrix, int token) const {
    if (has_column()) set_value(value, matrix, token, head * shape.value_size + thread_index());
  }

  BURNISH_DEVICE float inverse_length(const float* vector) const {
    float sums[4] = {};
    for (int i = 0; i < shape.key_size; i += 4) {
      BURNISH_UNROLL
      for (int j = 0; j < 4; ++j) sums[j] = fmaf(vector[i + j], vector[i + j], sums[j]);
    }
    return op::inverse_length((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  /// Shares the token's query and key among the threads, and the other vectors of which each brings its value.
  BURNISH_DEVICE Token take_in(int token, float update = 0, float d_output = 0, float d_value = 0) const {
    const int own = thread_index();
    const float query = has_row() ? value_at(op.query, token, shape.key_column(head) + own) : 0;
    const float key = has_row() ? value_at(op.key, token, shape.key_column(head) + own) : 0;
    const op::Decay decay = decay_of(op, token, head);
    const float strength = value_at(op.strength, token, head);
    barrier();
    shared.query[own] = query;
    shared.key[own] = key;
    shared.update[own] = update;
    shared.d_output[own] = d_output;
    shared.d_value[own] = d_value;
    barrier();
    return {inverse_length(shared.query) * shape.query_factor(), inverse_length(shared.key), expf(decay.log()),
            strength};
  }
};

/// A thread has a column of the state. Given `updates`, it writes those in place of the output.
struct PlainDeltaKernel {
  static constexpr int kMaxThreads = kMaxStateSize;
  op::DeltaRule op;
  DeltaShape shape;
  int longest;
  Tensor updates;

  BURNISH_DEVICE void operator()() const {
    const HeadWalk walk{op, shape};
    if (walk.end - walk.first > longest) return;
    StateLine state{shape.key_size};
    if (walk.has_column() && goes_on(op.carry, walk.sample)) {
      const float* from = carried_state(op.carry, shape, walk.sample, walk.head) + thread_index();
      state.for_each([&](float& value, int /*i*/) {
        value = *from;
        from += shape.value_size;
      });
    }
    for (int token = walk.first; token < walk.end; ++token) {
      const float value = walk.read(op.value, token);
      const HeadWalk::Token t = walk.take_in(token);
      state.scale(t.decay);
      const float update = op::logistic(t.strength) * (value - t.key_scale * state.dot(walk.shared.key));
      state.add(t.key_scale * update, walk.shared.key);
      if (updates.data != nullptr) {
        walk.write(update, updates, token);
      } else {
        walk.write(t.query_scale * state.dot(walk.shared.query), op.output, token);
      }
    }
    if (float* to = carried_state(op.carry, shape, walk.sample, walk.head); to != nullptr && walk.has_column()) {
      state.for_each([&](float value, int /*i*/) {
        to[thread_index()] = value;
        to += shape.value_size;
      });
    }
  }
};

/// All fp32.
struct PlainBuffers {
  Tensor updates;  ///< Shaped like the values, as is `d_values`.
  Tensor d_values;
  Tensor d_queries;  ///< [tokens, value heads * key size], by the queries of unit length, as is `d_keys`.
  Tensor d_keys;
  Tensor states;  ///< [state_row, value heads * value size * kMaxStateSize], transposed

  PlainBuffers(const op::DeltaRule& op, Carver& carver)
      : updates(carver.take(DType::F32, op.value.rows, op.value.columns)),
        d_values(carver.take(DType::F32, op.value.rows, op.value.columns)),
        d_queries(carver.take(DType::F32, op.key.rows, op.value_heads() * op.key_size)),
        d_keys(carver.take(DType::F32, op.key.rows, op.value_heads() * op.key_size)),
        states(carver.take(DType::F32, op.key.rows / kScanTokens, op.value.columns * kMaxStateSize)) {}
};

/// Z is the gradient of the state. It does not depend on S, so no walk needs both. That leaves the gradient of a
/// decay's logarithm, which is the sum of Z ⊙ S between two tokens. From one token to the one before, that sum gains
/// what the token reads of the older state, and loses what later tokens read of its update. So that errors do not pile
/// up, it is taken afresh from a stored state at each chunk. So it is at a token that forgets much, where it is small
/// beside the errors that it would take over.
struct PlainDeltaBackwardKernel {
  static constexpr int kMaxThreads = kMaxStateSize;
  /// Of a state that has decayed this far, less is left than a rounding error.
  static constexpr float kForgotten = 1e-8F;
  op::DeltaRuleBackward op;
  DeltaShape shape;
  PlainBuffers buffers;
  Tensor d_log_decays;

  /// Backward, on the columns of Z.
  BURNISH_DEVICE void find_value_gradients(const HeadWalk& walk) const {
    StateLine d_state{shape.key_size};
    for (int token = walk.end - 1; token >= walk.first; --token) {
      const float d_output = walk.read(op.d_output, token);
      const HeadWalk::Token t = walk.take_in(token);
      d_state.add(t.query_scale * d_output, walk.shared.query);
      const float d_value = op::logistic(t.strength) * t.key_scale * d_state.dot(walk.shared.key);
      d_state.add(-t.key_scale * d_value, walk.shared.key);
      d_state.scale(t.decay);
      walk.write(d_value, buffers.d_values, token);
      walk.write(d_value, op.d_value, token);
    }
  }

  BURNISH_DEVICE HeadWalk::Token take_in_all(const HeadWalk& walk, int token) const {
    return walk.take_in(token, walk.read(buffers.updates, token), walk.read(op.d_output, token),
                        walk.read(buffers.d_values, token));
  }
  BURNISH_DEVICE float* of_row(const HeadWalk& walk, const Tensor& matrix, int token) const {
    return at<float>(matrix, token, walk.head * shape.key_size + thread_index());
  }

  /// This thread's row of the state after the token, if that ends a chunk which another follows.
  BURNISH_DEVICE float* stored_state(const HeadWalk& walk, int token) const {
    if ((token + 1 - walk.first) % kScanTokens != 0 || token + 1 == walk.end) return nullptr;
    return at<float>(buffers.states, state_row(token + 1),
                     walk.head * shape.value_size * kMaxStateSize + thread_index());
  }

  /// Forward, on the rows of S.
  BURNISH_DEVICE void follow_reads(const HeadWalk& walk) const {
    StateLine state{shape.value_size};
    for (int token = walk.first; token < walk.end; ++token) {
      const HeadWalk::Token t = take_in_all(walk, token);
      const float query = t.query_scale * walk.shared.query[thread_index()];
      const float key = t.key_scale * walk.shared.key[thread_index()];
      state.scale(t.decay);
      const float d_key = -state.dot(walk.shared.d_value);
      const float gained = block_reduce(query * state.dot(walk.shared.d_output) + key * d_key, Add{});
      if (thread_index() == 0) *at<float>(d_log_decays, token, walk.head) = gained;
      state.add(key, walk.shared.update);
      if (walk.has_row()) {
        *of_row(walk, buffers.d_queries, token) = state.dot(walk.shared.d_output) * shape.query_factor();
        *of_row(walk, buffers.d_keys, token) = d_key;
      }
      if (float* stored = stored_state(walk, token))
        state.for_each([&](float value, int j) { stored[j * kMaxStateSize] = value; });
    }
  }

  /// The sum of Z ⊙ S before the token, from the updates that S is made of. Each token that asks for this shortens the
  /// way back for later ones, so none is met more than a few times.
  BURNISH_DEVICE float overlap_before(const HeadWalk& walk, int token, StateLine& d_state) const {
    float sum = 0;
    float left = 1;
    for (int earlier = token - 1; earlier >= walk.first && left > kForgotten; --earlier) {
      if (const float* stored = stored_state(walk, earlier)) {
        sum += left * d_state.dot(stored, kMaxStateSize);
        break;
      }
      const HeadWalk::Token t = walk.take_in(earlier, walk.read(buffers.updates, earlier));
      sum += left * t.key_scale * walk.shared.key[thread_index()] * d_state.dot(walk.shared.update);
      left *= t.decay;
    }
    return block_reduce(sum, Add{});
  }

  /// Backward, on the rows of Z.
  BURNISH_DEVICE void follow_writes(const HeadWalk& walk) const {
    StateLine d_state{shape.value_size};
    float d_log_decay = 0;
    const float fast_decay = op.d_output.dtype == DType::F32 ? 0.1F : 1e-3F;
    for (int token = walk.end - 1; token >= walk.first; --token) {
      if (const float* stored = stored_state(walk, token))
        d_log_decay = block_reduce(d_state.dot(stored, kMaxStateSize), Add{});
      const HeadWalk::Token t = take_in_all(walk, token);
      const float key = t.key_scale * walk.shared.key[thread_index()];
      const float lost = block_reduce(key * d_state.dot(walk.shared.update), Add{});
      d_state.add(t.query_scale * walk.shared.query[thread_index()], walk.shared.d_output);
      const float d_key = d_state.dot(walk.shared.update);
      const float d_strength = op::logistic(-t.strength) * block_reduce(key * d_key, Add{});
      d_state.add(-key, walk.shared.d_value);
      d_state.scale(t.decay);
      if (walk.has_row()) *of_row(walk, buffers.d_keys, token) += d_key;
      const bool is_afresh = token == walk.first || t.decay < fast_decay;
      if (is_afresh) d_log_decay = overlap_before(walk, token, d_state);
      if (thread_index() > 0) continue;
      float& result = *at<float>(d_log_decays, token, walk.head);
      if (!is_afresh) d_log_decay += result - lost;
      result = d_log_decay;
      set_value(d_strength, op.d_strength, token, walk.head);
    }
  }

  BURNISH_DEVICE void operator()() const {
    const HeadWalk walk{op.forward, shape};
    find_value_gradients(walk);
    follow_reads(walk);
    follow_writes(walk);
  }
};

/// One group for each key head of each token. It adds up the value heads, and goes back through the unit length.
struct DirectionGradientKernel {
  static constexpr int kMaxThreads = 256;
  DeltaShape shape;
  Tensor input;
  Tensor d_directions;
  Tensor d_input;

  BURNISH_DEVICE void operator()() const {
    const auto index = static_cast<int>(global_thread_index() / kLanes);
    const int token = index / (shape.heads / shape.group);
    const int first = index % (shape.heads / shape.group) * shape.key_size;
    if (token >= input.rows) return;
    const auto gradient = [&](int i) {
      float sum = 0;
      for (int member = 0; member < shape.group; ++member)
        sum += *at<float>(d_directions, token, first * shape.group + member * shape.key_size + i);
      return sum;
    };
    float squares = 0;
    float along = 0;
    for (int i = lane_index(); i < shape.key_size; i += kLanes) {
      const float x = value_at(input, token, first + i);
      squares += x * x;
      along += x * gradient(i);
    }
    const float r = op::inverse_length(lane_reduce(squares, Add{}));
    along = r * r * lane_reduce(along, Add{});
    for (int i = lane_index(); i < shape.key_size; i += kLanes)
      set_value(r * (gradient(i) - along * value_at(input, token, first + i)), d_input, token, first + i);
  }
};

}  // namespace

void plain_delta_rule(const Call& call, const op::DeltaRule& op, int longest) {
  launch(call.stream(), HeadWalk::launch_shape(op), PlainDeltaKernel{op, DeltaShape(op), longest});
}

void reserve_plain_backward(const op::DeltaRule& op, Carver& carver) {
  [[maybe_unused]] const PlainBuffers all(op, carver);
}

void plain_delta_rule_backward(const Call& call, const op::DeltaRuleBackward& op, Carver carver,
                               const Tensor& d_log_decays) {
  const op::DeltaRule& forward = op.forward;
  const DeltaShape shape(forward);
  const PlainBuffers buffers(forward, carver);
  launch(call.stream(), HeadWalk::launch_shape(forward), PlainDeltaKernel{forward, shape, INT32_MAX, buffers.updates});
  launch(call.stream(), HeadWalk::launch_shape(forward), PlainDeltaBackwardKernel{op, shape, buffers, d_log_decays});
  const int64_t threads = forward.key.rows * forward.key_heads() * kLanes;
  launch_over(call.stream(), threads, DirectionGradientKernel{shape, forward.query, buffers.d_queries, op.d_query});
  launch_over(call.stream(), threads, DirectionGradientKernel{shape, forward.key, buffers.d_keys, op.d_key});
}

}  // namespace burnish::gpu
