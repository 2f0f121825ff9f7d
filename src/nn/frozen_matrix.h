#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "nn/context.h"

namespace burnish {

/// The shape of a Linear: projections of one input, stacked.
struct MatrixShape {
  struct Slice {
    Site site;
    int64_t first_output;
    int64_t outputs;
  };

  std::vector<Slice> projections;
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t ranks = 0;  ///< Of all the adapters, padded.
};

using Adapters = std::span<const op::Adapter>;

/// The weight with the adapters beside and below it,
///
///   [ weight  b ]   [outputs, inputs + ranks]
///   [   a       ]   [ranks, inputs]
///
/// so that forward is one product with the upper rows, and backward one product with the left columns.
struct JoinedMatrix {
  Tensor weight;
  Tensor a;
  Tensor b;

  JoinedMatrix(Arena& arena, DType dtype, const MatrixShape& shape);

  void stage(Device& device, Adapters adapters) const;
  void attach_to(op::Linear& linear) const;
};

/// One way to hold a Linear's frozen weight and its adapters' working copies, and to multiply with them. The ops that
/// it is given are complete but for `weight`, `low_rank.a` and `low_rank.b`.
class FrozenMatrix {
 public:
  virtual ~FrozenMatrix() = default;

  /// Runs once, after the frozen parameters have been written.
  virtual void finish_loading(Device& /*device*/) const {}
  /// Runs whenever the adapters' fp32 values have changed.
  virtual void stage(Device& /*device*/, Adapters /*adapters*/) const {}

  /// The unquantised matrix with the staged adapters. It may push them on the arena.
  virtual JoinedMatrix joined(Device& device, Adapters adapters) const = 0;

  /// Nothing unless it multiplies in FP8 or INT8.
  virtual std::optional<ProductFormat> byte_format() const { return std::nullopt; }

  /// Gives the op its weight. False if that is held in a way that the op cannot take.
  virtual bool attach_to(op::FusedLinear& /*fused*/) const { return false; }

  /// `encoded` is optional: the input, or the output's gradient, in that format.
  virtual void forward(Device& device, op::Linear linear, const op::ByteRows& encoded) const = 0;
  virtual void backward(Device& device, op::LinearBackward backward, const op::ByteRows& encoded) const = 0;
  /// For a weight that is trained after all.
  virtual void add_gradient(Device& device, const op::WeightGradient& gradient) const { device.run(gradient); }
};

/// These allocate their memory and list their parameters.
std::unique_ptr<FrozenMatrix> make_dense_matrix(const BuildContext& context, const MatrixShape& shape);
std::unique_ptr<FrozenMatrix> make_quantized_matrix(const BuildContext& context, const MatrixShape& shape);
/// All of its projections are quantised, or none.
std::unique_ptr<FrozenMatrix> make_byte_matrix(const BuildContext& context, const MatrixShape& shape);

/// Pushes and returns the matrix, or its transpose, in FP8 or INT8.
op::ByteRows encode_bytes(Device& device, ProductFormat format, const Tensor& matrix, bool transpose = false);

/// Pushes the adapters' working copies, apart from any weight. The result has no `adapters` yet.
op::LowRank push_low_rank(Arena& arena, const MatrixShape& shape);
/// The same, and writes them.
op::LowRank stage_low_rank(Device& device, const MatrixShape& shape, Adapters adapters);

/// For a weight whose product is an op of its own. These run the adapters' share of a Linear, and return the term that
/// the product must add. Masked terms are no product, so with dropout backward writes them to `d_input` instead.
/// With the op's `stages`, they first write `low_rank`.
op::ThinProduct run_adapters(Device& device, const op::Linear& linear, const op::LowRank& low_rank);
op::ThinProduct run_adapters(Device& device, op::LinearBackward backward, const op::LowRank& low_rank);

/// Lists each projection's rows of `weight` as a parameter.
void add_weights(const BuildContext& context, const MatrixShape& shape, const Tensor& weight);

}  // namespace burnish
