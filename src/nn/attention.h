#pragma once

#include "nn/norm.h"

namespace burnish {

/// The middle of an attention branch: from fused queries, keys and values to the heads' outputs.
class Attention {
 public:
  struct Saved {
    op::Rope rope;
    op::Attention attention;
  };

  Attention(const BuildContext& context, int layer, const Tensor& rotations);

  Saved forward(const Pass& pass, const Tensor& qkv, const Tensor& output) const;

  /// Overwrites all of `d_qkv`.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_qkv) const;

 private:
  void attend_with_cache(const Pass& pass, const op::Attention& attention) const;
  void add_gain_gradients(const Pass& pass, const op::Rope& rope, const Tensor& d_rotated) const;
  int64_t query_width() const { return spec_.query_heads * spec_.head_size; }
  int64_t key_width() const { return spec_.key_heads * spec_.head_size; }

  int layer_;
  AttentionSpec spec_;
  Tensor rotations_;
  Norm query_norm_;
  Norm key_norm_;
  Tensor sinks_;
  Tensor d_sinks_;
};

/// The table that op::Rope reads, for positions below `length`. The rows for the long frequencies, if a sample can
/// need them, start at `longest_short`.
Tensor push_rotations(Device& device, const RopeSpec& rope, int64_t length);

}  // namespace burnish
