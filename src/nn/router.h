#pragma once

#include "nn/linear.h"
#include "nn/norm.h"

namespace burnish {

/// Chooses each token's experts, and their weights.
class Router {
 public:
  struct Saved {
    Tensor input;
    Linear::Saved linear;
    op::Route route;
  };

  /// Of the spec it reads only what concerns the choice.
  Router(const BuildContext& context, const ExpertsSpec& spec, const Projection& projection);

  const Linear& linear() const { return linear_; }

  Saved forward(const Pass& pass, const Tensor& input) const;
  /// Overwrites `d_input`.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_weights, const Tensor& d_input) const;

 private:
  op::Routing push_routing(const Pass& pass) const;

  int64_t chosen_;
  Norm norm_;
  Linear linear_;
  Vector expert_scales_;
  op::Route route_;  ///< Its settings alone.
};

}  // namespace burnish
