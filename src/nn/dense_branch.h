#pragma once

#include <functional>
#include <variant>

#include "nn/attention.h"
#include "nn/glu.h"
#include "nn/linear.h"

namespace burnish {

/// Attention or a dense MLP: contract(core(expand(input))).
class DenseBranch {
 public:
  struct Saved {
    Linear::Saved expand;
    Activations expanded;
    std::variant<Attention::Saved, Glu::Saved> core;
    Linear::Saved contract;
  };

  DenseBranch(const BuildContext& context, int layer, const AttentionSpec& spec);
  DenseBranch(const BuildContext& context, int layer, const MlpSpec& spec);

  /// The spare columns that the gradient of its output needs.
  int64_t output_ranks() const { return contract_.ranks(); }
  /// Whether it would take that gradient in FP8 too.
  bool is_output_fp8() const { return contract_.is_fp8(); }
  bool is_token_wise() const { return std::holds_alternative<Glu>(core_); }

  /// Declares what generation must keep between passes.
  void add_state(const StateContext& context) const;
  void finish_loading(Device& device) const;
  void stage_adapters(Device& device, bool starts_magnitudes) const;

  /// `norm` makes the input, and lacks only the places for it. Without `output` it computes only what backward needs.
  Saved forward(const Pass& pass, op::AddNorm norm, const Tensor& output) const;

  /// Returns the input's gradient: `d_input`, which may be `d_output`, or else a new tensor. It spoils `saved`.
  Tensor backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const;

 private:
  using Core = std::variant<Attention, Glu>;

  DenseBranch(const BuildContext& context, std::span<const Projection> projections,
              const std::function<Core()>& make_core);

  /// The adapters whose sums an MLP's GLU takes in this pass: all three, or none.
  /// `mixed` is the GLU's output or, in backward, the gradient of the branch's.
  Glu::Neighbours glu_adapters(const Pass& pass, const Saved& saved, const Activations& mixed) const;

  Linear expand_;
  Core core_;
  Linear contract_;
};

}  // namespace burnish
