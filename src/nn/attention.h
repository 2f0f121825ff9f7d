#pragma once

#include <vector>

#include "nn/key_value_cache.h"
#include "nn/norm.h"

namespace burnish {

/// The middle of an attention branch: from queries, keys and values, side by side, to the heads' outputs. A layer
/// that takes its keys or values from elsewhere has no columns for them.
class Attention {
 public:
  struct Saved {
    Tensor query_key;  ///< Before the norms. Without norms it is rotated in place.
    op::HeadNorm value_norm;
    op::Attention attention;
  };

  Attention(const BuildContext& context, int layer, const AttentionSpec& spec);

  void add_state(const StateContext& context) const { cache_.add_state(context); }
  /// If it shares them: its finished keys and beside them its values, with an fp32 gradient.
  void add_sides(const Pass& pass, bool has_backward, SideTensors& sides) const;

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

  /// With `splits`, the first has only the queries.
  std::vector<RopePart> rope_parts(const Pass& pass, const Tensor& input, const Tensor& output,
                                   bool splits = false) const;
  /// Normalises and turns the queries and keys, and returns them. Given `value`, it also fills the cache.
  Tensor rotate(const Pass& pass, const Tensor& query_key, const Tensor& value) const;
  /// `parts` are those that are still to be turned back.
  void rotate_backward(const Pass& pass, std::span<const RopePart> parts, const Tensor& query_key,
                       const Tensor& gradient) const;
  bool trains_head_gains() const {
    return spec_.qk_norm == QkNorm::EachHead && (query_norm_.d_gain || key_norm_.d_gain);
  }
  void add_head_gain_gradients(const Pass& pass, const Tensor& query_key, const Tensor& d_rotated) const;

  int64_t own_key_width() const { return spec_.makes_keys() ? spec_.key_width() : 0; }
  Tensor queries_in(const Tensor& qkv) const { return qkv.slice_columns(0, spec_.query_width()); }
  Tensor keys_in(const Tensor& qkv) const { return qkv.slice_columns(spec_.query_width(), own_key_width()); }
  Tensor query_key_in(const Tensor& qkv) const { return qkv.slice_columns(0, spec_.query_width() + own_key_width()); }
  Tensor values_in(const Tensor& qkv) const {
    return qkv.slice_columns(spec_.query_width() + (spec_.keys_are_values ? 0 : spec_.key_width()), spec_.key_width());
  }
  /// Of keys and values side by side.
  Tensor half_of(const Tensor& both, int half) const {
    return both.slice_columns(half * spec_.key_width(), spec_.key_width());
  }

  AttentionSpec spec_;
  Site shared_;  ///< Of the side tensor that it writes or reads.
  KeyValueCache cache_;
  Rotations rotations_;
  float epsilon_;
  bool sees_whole_images_;
  Norm query_norm_;
  Norm key_norm_;
  Vector sinks_;
};

}  // namespace burnish
