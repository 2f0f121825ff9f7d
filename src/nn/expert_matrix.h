#pragma once

#include <optional>

#include "nn/context.h"

namespace burnish {

/// One projection of all the experts, with their adapters. Its rows are the choices that op::Route has sorted.
class ExpertMatrix {
 public:
  struct Saved {
    Tensor input;
    Tensor offsets;
    Tensor hidden;  ///< [rows, rank], with adapters
  };

  ExpertMatrix(const BuildContext& context, const Projection& projection);

  /// Whether backward reads the input. If not, forward also leaves nothing on the arena.
  bool keeps_input() const { return d_weight_ || low_rank_; }

  void stage_adapters(Device& device) const;
  Saved forward(const Pass& pass, const Tensor& input, const Tensor& offsets, const Tensor& output) const;
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_input) const;

 private:
  /// Each expert's A is [rank, inputs]. Its B is held as [rank, outputs], so that its rows are aligned at any rank.
  struct LowRank {
    Parameter a;
    Parameter b;
    Tensor staged_a;
    Tensor staged_b;
    int64_t rank;
    float scale;
  };

  void add_weight(const BuildContext& context);
  void add_adapters(const BuildContext& context, const AdapterSpec& adapter);
  /// Runs the op with the weight, as forward does or transposed.
  void multiply(Device& device, op::ExpertLinear product, bool is_backward) const;
  void add_own_gradients(const Pass& pass, const Saved& saved, const Tensor& d_output) const;

  Projection shape_;
  bool inputs_first_;
  Tensor weight_;
  Tensor exponents_;
  std::optional<op::Decode> codes_;  ///< In place of the weight. Its output has the weight's shape, and no memory.
  Tensor bias_;
  Tensor d_weight_;
  Tensor d_bias_;
  std::optional<LowRank> low_rank_;
};

}  // namespace burnish
