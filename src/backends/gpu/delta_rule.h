// What the delta rule's kernels share. The plain ones go token by token; scan.h has those for the matrix units.
#pragma once

#include "backends/gpu/kernels.h"
#include "backends/gpu/vocabulary.h"
#include "ops/delta_gates.h"

namespace burnish::gpu {

inline constexpr int kScanTokens = op::kScanChunk;

/// An op's sizes, as kernels want them.
struct DeltaShape {
  int key_size;
  int value_size;
  int heads;  ///< Of values.
  int group;  ///< Value heads to a key head.

  explicit DeltaShape(const op::DeltaRule& op)
      : key_size(static_cast<int>(op.key_size)),
        value_size(static_cast<int>(op.value_size())),
        heads(static_cast<int>(op.value_heads())),
        group(static_cast<int>(op.value_heads() / op.key_heads())) {}

  BURNISH_DEVICE int key_column(int head) const { return head / group * key_size; }
  BURNISH_DEVICE float query_factor() const { return 1 / sqrtf(static_cast<float>(key_size)); }
};

/// Cuts a workspace into matrices. Without one, it only counts.
class Carver {
 public:
  explicit Carver(std::byte* workspace = nullptr) : workspace_(workspace) {}

  Tensor take(DType dtype, int64_t rows, int64_t columns) {
    const Tensor matrix{workspace_ != nullptr ? workspace_ + bytes_ : nullptr, dtype, rows, columns, columns};
    bytes_ += round_up(matrix.bytes(), kAlignment);
    return matrix;
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* workspace_;
  int64_t bytes_ = 0;
};

/// The row for the state before a token that starts a chunk. A sample's first chunk needs none, and the others start
/// at least a chunk apart, so there are at most tokens / kScanTokens of them.
BURNISH_DEVICE int state_row(int token) { return token / kScanTokens - 1; }

/// For a matrix of either type.
BURNISH_DEVICE float value_at(const Tensor& matrix, int row, int column) {
  return matrix.dtype == DType::BF16 ? load(at<BFloat16>(matrix, row, column)) : *at<float>(matrix, row, column);
}
BURNISH_DEVICE void set_value(float value, const Tensor& matrix, int row, int column) {
  if (matrix.dtype == DType::BF16) return store(value, at<BFloat16>(matrix, row, column));
  store(value, at<float>(matrix, row, column));
}

BURNISH_DEVICE op::Decay decay_of(const op::DeltaRule& op, int token, int head) {
  return {*at<float>(op.log_rates, 0, head), value_at(op.decay, token, head) + *at<float>(op.decay_bias, 0, head)};
}

/// A head's state between passes, or null in training.
BURNISH_DEVICE float* carried_state(const op::Carry& carry, const DeltaShape& shape, int sample, int head) {
  if (carry.states.data == nullptr) return nullptr;
  return at<float>(carry.states, *at<int32_t>(carry.slots, 0, sample), head * shape.key_size * shape.value_size);
}
BURNISH_DEVICE bool goes_on(const op::Carry& carry, int sample) {
  return carry.states.data != nullptr && *at<int32_t>(carry.earlier, 0, sample) > 0;
}

/// It leaves out the samples of more than `longest` tokens.
void plain_delta_rule(const Call& call, const op::DeltaRule& op, int longest);

// Each backward leaves the decays to its caller, and writes the gradients of their logarithms: fp32 [tokens, heads].
void plain_delta_rule_backward(const Call& call, const op::DeltaRuleBackward& op, Carver carver,
                               const Tensor& d_log_decays);
void reserve_plain_backward(const op::DeltaRule& op, Carver& carver);

}  // namespace burnish::gpu
