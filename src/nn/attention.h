#pragma once

#include <vector>

#include "nn/norm.h"

namespace burnish {

/// The middle of an attention branch: from fused queries, keys and values to the heads' outputs.
class Attention {
 public:
  struct Saved {
    Tensor query_key;  ///< Before the norms. Without norms it is rotated in place.
    op::Attention attention;
  };

  Attention(const BuildContext& context, int layer, const AttentionSpec& spec);

  /// [room for tokens, 2 * key heads * head size]: rotated keys, and beside them values.
  void add_state(const StateContext& context) const;

  Saved forward(const Pass& pass, const Tensor& qkv, const Tensor& output) const;

  /// Overwrites all of `d_qkv`.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_qkv) const;

 private:
  /// Some heads that one op turns, as columns of the queries and keys side by side.
  struct RopePart {
    op::Rope op;
    int64_t first_column;

    Tensor of(const Tensor& query_key) const { return query_key.slice_columns(first_column, op.input.columns); }
  };

  std::vector<RopePart> rope_parts(const Pass& pass, const Tensor& input, const Tensor& output) const;
  void attend_with_cache(const Pass& pass, const op::Attention& attention) const;
  void add_head_gain_gradients(const Pass& pass, const Tensor& query_key, const Tensor& d_rotated) const;
  Tensor queries_in(const Tensor& qkv) const { return qkv.slice_columns(0, spec_.query_width()); }
  Tensor keys_in(const Tensor& qkv) const { return qkv.slice_columns(spec_.query_width(), spec_.key_width()); }
  Tensor query_key_in(const Tensor& qkv) const { return qkv.slice_columns(0, spec_.query_width() + spec_.key_width()); }
  Tensor values_in(const Tensor& qkv) const {
    return qkv.slice_columns(spec_.query_width() + spec_.key_width(), spec_.key_width());
  }

  AttentionSpec spec_;
  Site cache_;
  Rotations rotations_;
  Norm query_norm_;
  Norm key_norm_;
  Tensor sinks_;
  Tensor d_sinks_;
};

}  // namespace burnish
