#pragma once

#include "nn/attention.h"
#include "nn/rearrangement.h"

namespace burnish {

/// Attention whose heads' outputs are multiplied by the sigmoids of gates, which lie between the heads' queries.
class GatedAttention {
 public:
  struct Saved {
    Attention::Saved attention;
    op::Glu gate;
  };

  GatedAttention(const BuildContext& context, int layer, const AttentionSpec& spec);

  void add_state(const StateContext& context) const { attention_.add_state(context); }
  void finish_loading(Device& device) const { gates_last_.upload(device); }

  Saved forward(const Pass& pass, const Tensor& expanded, const Tensor& output) const;
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_expanded) const;

 private:
  int64_t qkv_width_;
  Rearrangement gates_last_;  ///< To queries, keys, values and gates, side by side.
  Attention attention_;
};

}  // namespace burnish
