#pragma once

#include <variant>

#include "nn/dense_branch.h"
#include "nn/expert_branch.h"
#include "nn/scale.h"

namespace burnish {

/// The residual stream between two blocks is `(base + addend) * scale`. The sum is left to the norm that reads it next.
struct Residual {
  Tensor base;
  Tensor addend;  ///< May be absent, and then so is `scale`.
  Tensor scale;   ///< fp32 [1], optional

  Residual slice_rows(int64_t first, int64_t count) const {
    return {base.slice_rows(first, count), addend ? addend.slice_rows(first, count) : Tensor{}, scale};
  }

  /// The op that writes the sum to `sum`, if there is one to make, and its norm to `output`.
  op::AddNorm add_norm(const Tensor& sum, const op::RmsNorm& norm, const Tensor& output) const {
    return {.input = base,
            .addend = addend,
            .sum = addend ? sum : Tensor{},
            .norm = norm,
            .output = output,
            .scale = scale};
  }
};

/// One branch of the residual stream, as its BlockSpec says. It is the unit of recomputation.
class Block {
 public:
  struct Saved {
    Tensor x;
    std::variant<DenseBranch::Saved, ExpertBranch::Saved> body;
    Tensor contracted;
  };

  /// `scale` is the spec's. `input_scale` is the stream scale of the block before, which this one applies.
  Block(const BuildContext& context, int layer, const BlockSpec& spec, const Scale& scale, const Tensor& input_scale);

  int layer() const { return place_.layer; }
  const Tensor& input_scale() const { return input_scale_; }

  /// The spare columns that the gradient of its branch needs.
  int64_t branch_ranks() const;

  /// Whether it treats each token alone, and so can run on a slice of a pass.
  bool is_token_wise() const;

  void add_state(const StateContext& context) const;
  void add_sides(const Pass& pass, bool has_backward, SideTensors& sides) const;
  void finish_loading(Device& device) const;
  void stage_adapters(Device& device, bool starts_magnitudes) const;

  struct Tensors {
    Tensor x;           ///< Receives the residual's sum; it is the residual's base if there is no addend.
    Tensor branch;      ///< May be the addend. Without it, only what backward needs is computed.
    Tensor contracted;  ///< Optional: where the post-norm's input goes, or, without `branch`, where it still is.
  };

  Saved forward(const Pass& pass, const Residual& residual, const Tensors& tensors) const;

  /// Turns `d_residual` from the gradient of x + branch into that of x before its scale. It spoils `saved`.
  /// Without `wants_d_x`, it may leave anything there.
  void backward(const Pass& pass, const Saved& saved, const Activations& d_residual, bool wants_d_x = true) const;

 private:
  using Body = std::variant<DenseBranch, ExpertBranch>;

  Place place_;
  Body body_;
  Norm norm_;
  Norm post_norm_;
  Scale scale_;
  Tensor input_scale_;
};

}  // namespace burnish
