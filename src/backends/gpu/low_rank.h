// The adapters' share of a Linear. These products are thin, so memory traffic is their whole cost.
#pragma once

#include "backends/gpu/kernels.h"

namespace burnish::gpu {

/// One way to compute them.
struct LowRankKernels {
  int64_t (*workspace)(const op::Linear& op, int multiprocessors);

  /// Writes `hidden`.
  void (*forward)(const Call& call, const op::Linear& op);

  /// Writes `d_hidden`, and adds to each adapter's gradients.
  void (*backward)(const Call& call, const op::LinearBackward& op);

  /// Writes to `d_input` the sum of the adapters' masked terms. Used only with dropout.
  void (*masked_d_input)(const Call& call, const op::LinearBackward& op);
};

/// For bf16: tile kernels that apply dropout on the fly and read each wide matrix once.
LowRankKernels tiled_low_rank();

/// For any type: ordinary products, and a masked copy of the input.
LowRankKernels plain_low_rank();

void tiled_masked_d_input(const Call& call, const op::LinearBackward& op);

/// The columns of a [rows, R] matrix that belong to one adapter.
inline Tensor ranks_of(const op::Adapter& adapter, const Tensor& matrix) {
  return matrix.slice_columns(adapter.first_rank, adapter.padded_rank());
}

/// One adapter's working copies: [padded rank, inputs] and [its outputs, padded rank].
inline Tensor staged_a(const op::Adapter& adapter, const op::LowRank& low_rank) {
  return low_rank.a.slice_rows(adapter.first_rank, adapter.padded_rank());
}
inline Tensor staged_b(const op::Adapter& adapter, const op::LowRank& low_rank) {
  return ranks_of(adapter, low_rank.b).slice_rows(adapter.first_output, adapter.outputs());
}

inline float scale_of(const op::Adapter& adapter, const op::Dropout& dropout) {
  return adapter.scale / (1 - dropout.probability);
}

}  // namespace burnish::gpu
