#pragma once

#include <optional>

#include "nn/dense_branch.h"
#include "nn/router.h"

namespace burnish {

/// The module of a SharedExpertSpec. Its gate is a router with one choice, which it weighs by a sigmoid.
class SharedExpert {
 public:
  struct Saved {
    Tensor input;
    DenseBranch::Saved mlp;
    Tensor contracted;
    Router::Saved gate;
    op::MixRows mix;
  };

  SharedExpert(const BuildContext& context, int layer, const SharedExpertSpec& spec);

  int64_t output_ranks() const { return mlp_.output_ranks(); }

  void finish_loading(Device& device) const;
  void stage_adapters(Device& device, bool starts_magnitudes) const;

  /// Adds to `output`. Without it, it computes only what backward needs.
  Saved forward(const Pass& pass, const Tensor& input, const Tensor& output) const;
  /// Pushes and returns the input's gradient. It spoils `saved`.
  Tensor backward(const Pass& pass, const Saved& saved, const Activations& d_output) const;

 private:
  DenseBranch mlp_;
  Norm norm_;
  Norm post_norm_;
  std::optional<Router> gate_;
};

}  // namespace burnish
