#pragma once

#include "nn/expert_matrix.h"
#include "nn/glu.h"
#include "nn/linear.h"

namespace burnish {

/// A mixture of experts: each token gets a weighted sum of the MLPs that the router chooses for it. No token is
/// dropped, and no size depends on the choices. Its functions are those of DenseBranch.
class ExpertBranch {
 public:
  struct Saved {
    Linear::Saved router;
    op::Route route;
    ExpertMatrix::Saved expand;
    Glu::Saved glu;
    ExpertMatrix::Saved contract;
    op::MixRows mix;
  };

  ExpertBranch(const BuildContext& context, int layer, const ExpertsSpec& spec);

  static int64_t output_ranks() { return 0; }
  static bool is_token_wise() { return true; }

  static void add_state(const StateContext& /*context*/) {}
  void finish_loading(Device& device) const { router_.finish_loading(device); }
  void stage_adapters(Device& device, bool starts_magnitudes) const;
  Saved forward(const Pass& pass, op::AddNorm norm, const Tensor& output) const;
  Tensor backward(const Pass& pass, const Saved& saved, const Activations& d_output, Tensor d_input) const;

 private:
  ExpertBranch(const BuildContext& context, const ExpertsSpec& spec, std::span<const Projection> projections);

  op::Routing push_routing(const Pass& pass) const;

  ExpertsSpec spec_;
  Linear router_;
  ExpertMatrix expand_;
  Glu glu_;
  ExpertMatrix contract_;
};

}  // namespace burnish
