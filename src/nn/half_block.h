#pragma once

#include <variant>

#include "nn/attention.h"
#include "nn/glu.h"
#include "nn/linear.h"

namespace burnish {

/// The residual stream between two half-blocks is `base + addend`. The sum is left to the norm that reads it next.
struct Residual {
  Tensor base;
  Tensor addend;  ///< May be absent.

  Residual slice_rows(int64_t first, int64_t count) const {
    return {base.slice_rows(first, count), addend ? addend.slice_rows(first, count) : Tensor{}};
  }

  /// The op that writes the sum to `sum`, if there is one to make, and its norm to `output`.
  op::AddNorm add_norm(const Tensor& sum, const op::RmsNorm& norm, const Tensor& output) const {
    return {.input = base, .addend = addend, .sum = addend ? sum : Tensor{}, .norm = norm, .output = output};
  }
};

/// One residual branch, attention or MLP, and the unit of recomputation:
///
///   branch = post_norm(contract(core(expand(norm(x)))))
class HalfBlock {
 public:
  struct Saved {
    Tensor x;
    op::Linear expand;
    Activations expanded;
    std::variant<Attention::Saved, Glu::Saved> core;
    op::Linear contract;
  };

  static HalfBlock attention(const BuildContext& context, int layer, const Tensor& rotations);
  static HalfBlock mlp(const BuildContext& context, int layer);

  /// The spare columns that the gradient of its branch needs.
  int64_t branch_ranks() const { return contract_.ranks(); }

  /// Whether it treats each token alone, and so can run on a slice of a pass.
  bool is_token_wise() const { return std::holds_alternative<Glu>(core_); }

  void finish_loading(Device& device) const;
  void stage_adapters(Device& device) const;

  /// Sums `residual` into `x`, which is `residual.base` if there is no addend, and writes `branch`, which may be the
  /// addend. Without `branch` it computes only what backward needs.
  Saved forward(const Pass& pass, const Residual& residual, const Tensor& x, const Tensor& branch) const;

  /// Turns `d_residual` from the gradient of x + branch into the gradient of x. It spoils `saved`.
  void backward(const Pass& pass, const Saved& saved, const Activations& d_residual) const;

 private:
  using Core = std::variant<Attention, Glu>;

  HalfBlock(const BuildContext& context, Place place, Part norm, Linear expand, const Core& core, Linear contract,
            Part post_norm);

  void backward_to_core(const Pass& pass, const Saved& saved, const Activations& d_branch,
                        const Tensor& d_expanded) const;

  Place place_;
  op::RmsNorm norm_;
  Linear expand_;
  Core core_;
  Linear contract_;
  op::RmsNorm post_norm_;
};

}  // namespace burnish
