#pragma once

#include <initializer_list>
#include <vector>

#include "nn/context.h"

namespace burnish {

/// Projections of one input, fused into one frozen matrix, with their adapters. With R ranks in all, it is stored as
///
///   [ weight  b ]   [outputs, inputs + R]
///   [   a       ]   [R, inputs]
///
/// so that forward is one product with the upper rows, and backward one product with the left columns.
class Linear {
 public:
  Linear(const BuildContext& context, int layer, std::initializer_list<Part> parts, bool has_bias);

  int64_t inputs() const { return weight_.columns; }
  int64_t outputs() const { return weight_.rows; }
  /// The spare columns that its input, and the gradient of its output, need.
  int64_t ranks() const { return a_.rows; }

  Activations push_input(const Pass& pass) const { return pass.push(inputs(), ranks()); }
  Activations push_output(const Pass& pass) const { return pass.push(outputs(), ranks()); }

  /// Brings the adapters' working copies up to date with their fp32 values.
  void stage_adapters(Device& device) const;

  /// Returns what backward needs. Without `output` it computes only that.
  op::Linear forward(const Pass& pass, const Activations& input, const Tensor& output) const;
  void backward(const Pass& pass, const op::Linear& saved, const Activations& d_output, const Tensor& d_input) const;

 private:
  op::LowRank low_rank() const { return {adapters_, a_, b_}; }
  Tensor hidden_in(const Activations& activations) const;

  Tensor weight_;
  Tensor bias_;
  Tensor a_;
  Tensor b_;
  std::vector<op::Adapter> adapters_;
};

}  // namespace burnish
