// Projections with their adapters, and the GLU between two of them; ops.h states the conventions.
#pragma once

#include <span>

#include "ops/row_ops.h"

namespace burnish::op {

/// Each adapter's share of a LowRank is padded to a multiple of this, the size of a matrix tile.
inline constexpr int64_t kRankMultiple = 16;

/// One LoRA adapter, on a range of the outputs of a Linear that may fuse several projections.
struct Adapter {
  Tensor a;    ///< fp32 [rank, inputs], contiguous like the next three
  Tensor b;    ///< fp32 [its outputs, rank]
  Tensor d_a;  ///< Added to by LinearBackward, as is d_b.
  Tensor d_b;
  int64_t first_output = 0;
  int64_t first_rank = 0;  ///< Where its share of the LowRank's ranks starts.
  float scale = 1;
  uint32_t dropout_key = 0;

  int64_t rank() const { return a.rows; }
  int64_t padded_rank() const { return (rank() + kRankMultiple - 1) / kRankMultiple * kRankMultiple; }
  int64_t outputs() const { return b.rows; }
};

inline constexpr size_t kMaxAdapters = 4;

/// The adapters of one Linear as a single pair of matrices in the compute type. R is the sum of their padded ranks.
struct LowRank {
  std::span<const Adapter> adapters;  ///< None, or up to kMaxAdapters.
  Tensor a;                           ///< [R, inputs]
  Tensor b;                           ///< [outputs, R], block-diagonal

  int64_t values() const {
    int64_t count = 0;
    for (const Adapter& adapter : adapters) count += adapter.a.size() + adapter.b.size();
    return count;
  }
};

/// Writes all of `a` and `b`: each adapter's fp32 values in its block, and zeros elsewhere.
struct StageAdapters {
  static constexpr std::string_view kName = "stage_adapters";

  LowRank low_rank;

  Results results() const { return {low_rank.a, low_rank.b}; }
  Work work() const { return {.bytes = size_of(DType::F32) * low_rank.values()}; }
};

/// Each adapter sees its own random share of the input. ops/dropout.h defines the mask.
struct Dropout {
  float probability = 0;
  Tensor token_keys;  ///< int32 [tokens]
};

enum class Activation : uint8_t {
  Silu,      ///< x * sigmoid(x)
  GeluTanh,  ///< x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x³)))
  Sigmoid,   ///< It goes with neither adapters nor `encoded`.
};

/// An adapter, without dropout, of a Linear next to a GLU. The GLU has the wide matrices at hand, so it can take that
/// adapter's sums over them from the Linear. `adapter.a` and `adapter.b` are rounded to the compute type first.
struct GluAdapter {
  Adapter adapter;
  Tensor hidden;  ///< The adapter's columns of its Linear's `hidden`, and likewise of `d_hidden`.
  Tensor d_hidden;
};

/// output = activation(gate) * up, and with `down`:   down.hidden = scale * output aᵀ
struct Glu {
  static constexpr std::string_view kName = "glu";

  Tensor gate;
  Tensor up;
  Activation activation = Activation::Silu;
  Tensor output;
  ByteRows encoded;  ///< Optional: `output` once more, as EncodeBytes gives it.
  GluAdapter down;   ///< Optional.

  Results results() const { return {down.hidden, encoded.codes, encoded.scales, output}; }
  Work work() const { return {.bytes = 2 * gate.bytes()}; }
};

///   hidden[:, adapter's ranks] = adapter.scale * dropout(input) aᵀ
///   output = input weightᵀ + hidden bᵀ + bias
/// Where `hidden` lies beside `input` and `b` beside `weight`, the second line is one product (see join_columns).
struct Linear {
  static constexpr std::string_view kName = "linear";

  Tensor input;   ///< [tokens, inputs]
  Tensor weight;  ///< [outputs, inputs]
  Tensor bias;    ///< [outputs], optional
  LowRank low_rank;
  Dropout dropout;
  Tensor hidden;            ///< [tokens, R], if there are adapters
  Tensor output;            ///< [tokens, outputs]; absent when only `hidden` is wanted
  bool has_hidden = false;  ///< `hidden` is an input, which a Glu has written.
  bool generates = false;   ///< So a kernel may order its sums as suits the number of tokens, which is often small.
  bool stages = false;      ///< It starts with the StageAdapters of `low_rank`. Short passes save a kernel so.
  Glu glu;                  ///< Optional: it follows. Its `gate` and `up` are left out; see `whole_glu`.

  /// The GLU on the two halves of `output`.
  Glu whole_glu() const {
    Glu whole = glu;
    whole.gate = output.slice_columns(0, glu.output.columns);
    whole.up = output.slice_columns(glu.output.columns, glu.output.columns);
    return whole;
  }

  Results results() const {
    Results tensors = {has_hidden ? Tensor{} : hidden, output};
    if (stages) tensors.insert(tensors.begin(), {low_rank.a, low_rank.b});
    if (glu.output) tensors.insert(tensors.end(), {glu.down.hidden, glu.output});
    return tensors;
  }
  Work work() const {
    const Tensor used = output ? weight : Tensor{};
    return {2 * input.rows * (used.size() + low_rank.values()), input.bytes() + used.bytes()};
  }
};

/// For each adapter, with k = adapter.scale / (1 - dropout probability) and its mask M of zeros and ones:
///   d_hidden = k * d_output b,   d_b += d_outputᵀ hidden,   d_a += d_hiddenᵀ (input * M)
///   d_input = d_output weight + the sum of (d_hidden a) * M
/// Without dropout the last line is one product where `d_hidden` lies beside `d_output` and `a` below `weight`.
/// `forward.output` and `forward.glu` are not read, nor is `forward.input` if there are no adapters. With adapters,
/// `d_input` is optional, and without `forward.weight` it gets their share alone. `forward.stages` holds here too.
struct LinearBackward {
  static constexpr std::string_view kName = "linear_backward";
  using Forward = Linear;

  Linear forward;
  Tensor d_output;
  Tensor d_hidden;
  Tensor d_input;
  bool has_d_hidden = false;  ///< A GluBackward has written `d_hidden` and added to each `d_b`.
  bool leaves_d_a = false;    ///< A GluBackward will add to `d_a`, so `forward.input` is not read.

  Results results() const {
    Results tensors = {has_d_hidden ? Tensor{} : d_hidden, d_input};
    if (forward.stages) tensors.insert(tensors.begin(), {forward.low_rank.a, forward.low_rank.b});
    for (const Adapter& adapter : forward.low_rank.adapters) {
      if (!leaves_d_a) tensors.push_back(adapter.d_a);
      if (!has_d_hidden) tensors.push_back(adapter.d_b);
    }
    return tensors;
  }
  Work work() const {
    return {2 * d_output.rows * (forward.weight.size() + 2 * forward.low_rank.values()),
            d_output.bytes() + forward.weight.bytes() + (forward.hidden && !leaves_d_a ? forward.input.bytes() : 0)};
  }
};

/// For DoRA: norms[i] = |weight[i] + scale * update[i]|, but above zero, and scales = magnitudes / norms.
struct RowNorms {
  static constexpr std::string_view kName = "row_norms";

  Tensor weight;
  Tensor update;
  float scale = 1;
  Tensor norms;       ///< fp32 [rows], like the next two
  Tensor magnitudes;  ///< Optional, and `scales` with it.
  Tensor scales;

  Results results() const { return {norms, scales}; }
  Work work() const { return {.bytes = 2 * weight.bytes()}; }
};

/// output[i, j] = scales[j] * input[i, j] + bias[j]
struct ScaleColumns {
  static constexpr std::string_view kName = "scale_columns";

  Tensor input;
  Tensor scales;  ///< fp32 [columns]
  Tensor bias;    ///< Optional.
  Tensor output;

  Results results() const { return {output}; }
  Work work() const { return {.bytes = input.bytes()}; }
};

/// d_gate = d_output * up * activation'(gate),   d_up = d_output * activation(gate)
/// `d_gate` and `d_up` may be the same tensors as `gate` and `up`. `forward.output` is not read. With adapters:
///   gate.d_hidden = scale * d_gate b,   gate's d_b += d_gateᵀ gate.hidden,   and the same for `up`
///   down's d_a += down.d_hiddenᵀ (activation(gate) * up)
struct GluBackward {
  static constexpr std::string_view kName = "glu_backward";
  using Forward = Glu;

  Glu forward;
  Tensor d_output;
  Tensor d_gate;
  Tensor d_up;
  ByteRows encoded;  ///< Optional: [d_gate | d_up], which must lie so, as EncodeBytes gives it.
  GluAdapter gate;   ///< All three or none.
  GluAdapter up;
  GluAdapter down;

  Results results() const {
    return {gate.d_hidden,  gate.adapter.d_b, up.d_hidden, up.adapter.d_b, down.adapter.d_a, encoded.codes,
            encoded.scales, d_gate,           d_up};
  }
  Work work() const { return {.bytes = 3 * d_output.bytes()}; }
};

}  // namespace burnish::op
