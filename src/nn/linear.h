#pragma once

#include <initializer_list>
#include <variant>
#include <vector>

#include "nn/context.h"

namespace burnish {

/// Projections of one input, fused into one frozen matrix, with their adapters. With R ranks in all, it is stored as
///
///   [ weight  b ]   [outputs, inputs + R]
///   [   a       ]   [R, inputs]
///
/// so that forward is one product with the upper rows, and backward one product with the left columns. If any
/// projection is quantised, that matrix exists only during a product: it is built on the stack each time.
class Linear {
 public:
  Linear(const BuildContext& context, int layer, std::initializer_list<Part> parts, bool has_bias);

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  /// The spare columns that its input, and the gradient of its output, need.
  int64_t ranks() const { return ranks_; }

  Activations push_input(const Pass& pass) const { return pass.push(inputs(), ranks()); }
  Activations push_output(const Pass& pass) const { return pass.push(outputs(), ranks()); }

  /// Brings the adapters' working copies up to date with their fp32 values.
  void stage_adapters(Device& device) const;

  /// Returns what backward needs. Without `output` it computes only that.
  op::Linear forward(const Pass& pass, const Activations& input, const Tensor& output) const;
  void backward(const Pass& pass, const op::Linear& saved, const Activations& d_output, const Tensor& d_input) const;

 private:
  /// Where one projection's rows of the matrix come from.
  struct Source {
    int64_t first_output;
    int64_t outputs;
    std::variant<Tensor, op::Decode> values;
  };

  void add_adapter(const BuildContext& context, Site site);
  Tensor push_matrix(Arena& arena, DType dtype) const;
  Tensor weight_in(const Tensor& matrix) const { return matrix.slice_rows(0, outputs_).slice_columns(0, inputs_); }
  op::LowRank low_rank_in(const Tensor& matrix) const;
  Tensor hidden_in(const Activations& activations) const;

  /// Points the op at the matrix, which is first pushed and built if it is not resident.
  void attach_matrix(const Pass& pass, op::Linear& linear, bool needs_weight) const;

  int64_t inputs_ = 0;
  int64_t outputs_ = 0;
  int64_t ranks_ = 0;
  Tensor resident_;
  std::vector<Source> sources_;  ///< Empty if the matrix is resident.
  Tensor bias_;
  std::vector<op::Adapter> adapters_;
};

}  // namespace burnish
