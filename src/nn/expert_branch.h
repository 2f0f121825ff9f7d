#pragma once

#include <optional>

#include "nn/expert_matrix.h"
#include "nn/shared_expert.h"

namespace burnish {

/// A mixture of experts: each token gets a weighted sum of the MLPs that the router chooses for it. No token is
/// dropped, and no size depends on the choices. Its functions are those of DenseBranch.
class ExpertBranch {
 public:
  struct Saved {
    Router::Saved router;
    ExpertMatrix::Saved expand;
    Glu::Saved glu;
    ExpertMatrix::Saved contract;
    op::MixRows mix;
    SharedExpert::Saved shared;
  };

  ExpertBranch(const BuildContext& context, int layer, const ExpertsSpec& spec);

  int64_t output_ranks() const { return shared_ ? shared_->output_ranks() : 0; }
  static bool is_token_wise() { return true; }

  void finish_loading(Device& device) const;
  void stage_adapters(Device& device, bool starts_magnitudes) const;
  Saved forward(const Pass& pass, op::AddNorm norm, const Tensor& output) const;
  Tensor backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const;

 private:
  ExpertBranch(const BuildContext& context, int layer, const ExpertsSpec& spec,
               std::span<const Projection> projections);

  /// Pushes and returns the experts' results, a row for each choice.
  Tensor run_experts(const Pass& pass, Saved& saved) const;
  /// Turns the gradient of those results into that of the rows' inputs.
  void run_experts_backward(const Pass& pass, const Saved& saved, const Tensor& d_rows) const;

  int64_t width_;  ///< Of each expert.
  Router router_;
  ExpertMatrix expand_;
  Glu glu_;
  ExpertMatrix contract_;
  Norm norm_;
  Norm post_norm_;
  std::optional<SharedExpert> shared_;
};

}  // namespace burnish
