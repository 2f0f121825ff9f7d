#pragma once

#include "nn/convolution.h"
#include "nn/norm.h"

namespace burnish {

/// The middle of a DeltaNetSpec's branch. Its input has the queries, keys and values, and then the gates, the strengths
/// and the decays.
class DeltaNet {
 public:
  struct Saved {
    op::Convolve convolve;
    op::DeltaRule rule;
    op::HeadNorm norm;
  };

  DeltaNet(const BuildContext& context, int layer, const DeltaNetSpec& spec);

  void add_state(const StateContext& context) const;

  Saved forward(const Pass& pass, const Tensor& expanded, const Tensor& output) const;
  /// It spoils `d_output`.
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_output, const Tensor& d_expanded) const;

 private:
  struct Inputs {
    Tensor qkv, gate, strength, decay;
  };
  struct Heads {
    Tensor query, key, value;
  };

  Inputs inputs_in(const Tensor& expanded) const;
  Heads heads_in(const Tensor& qkv) const;

  DeltaNetSpec spec_;
  Site state_;
  Filter filter_;
  Vector log_rates_;
  Vector decay_bias_;
  Norm norm_;
};

}  // namespace burnish
