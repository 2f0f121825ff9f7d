#include "nn/frozen_matrix.h"

namespace burnish {
namespace {

class DenseMatrix final : public FrozenMatrix {
 public:
  DenseMatrix(const BuildContext& context, const MatrixShape& shape)
      : matrix_(context.arena, context.model.dtype, shape) {
    add_weights(context, shape, matrix_.weight);
  }

  void stage(Device& device, Adapters adapters) const override { matrix_.stage(device, adapters); }
  JoinedMatrix joined(Device& /*device*/, Adapters /*adapters*/) const override { return matrix_; }

  bool attach_to(op::FusedLinear& fused) const override {
    fused.weight = matrix_.weight;
    return true;
  }

  void forward(Device& device, op::Linear linear, const op::ByteRows& /*encoded*/) const override {
    matrix_.attach_to(linear);
    device.run(linear);
  }

  void backward(Device& device, op::LinearBackward backward, const op::ByteRows& /*encoded*/) const override {
    matrix_.attach_to(backward.forward);
    device.run(backward);
  }

 private:
  JoinedMatrix matrix_;
};

}  // namespace

std::unique_ptr<FrozenMatrix> make_dense_matrix(const BuildContext& context, const MatrixShape& shape) {
  return std::make_unique<DenseMatrix>(context, shape);
}

void add_weights(const BuildContext& context, const MatrixShape& shape, const Tensor& weight) {
  for (const auto& [site, first, count] : shape.projections)
    context.add_base(site, Role::Weight, weight.slice_rows(first, count));
}

op::LowRank push_low_rank(Arena& arena, const MatrixShape& shape) {
  return {.a = arena.push(DType::BF16, shape.ranks, shape.inputs),
          .b = arena.push(DType::BF16, shape.outputs, shape.ranks)};
}

op::LowRank stage_low_rank(Device& device, const MatrixShape& shape, Adapters adapters) {
  op::LowRank low_rank = push_low_rank(device.arena(), shape);
  low_rank.adapters = adapters;
  if (!adapters.empty()) device.run(op::StageAdapters{low_rank});
  return low_rank;
}

op::ThinProduct run_adapters(Device& device, const op::Linear& linear, const op::LowRank& low_rank) {
  if (!linear.hidden) return {};
  if (!linear.has_hidden) {
    device.run(op::Linear{.input = linear.input,
                          .low_rank = low_rank,
                          .dropout = linear.dropout,
                          .hidden = linear.hidden,
                          .stages = linear.stages});
  } else if (linear.stages) {
    device.run(op::StageAdapters{low_rank});
  }
  return {linear.hidden, low_rank.b, true};
}

op::ThinProduct run_adapters(Device& device, op::LinearBackward backward, const op::LowRank& low_rank) {
  if (!backward.d_hidden) return {};
  const bool is_masked = backward.forward.dropout.probability > 0;
  backward.forward.low_rank = low_rank;
  if (!is_masked) backward.d_input = {};
  device.run(backward);
  return is_masked ? op::ThinProduct{} : op::ThinProduct{backward.d_hidden, low_rank.a};
}

JoinedMatrix::JoinedMatrix(Arena& arena, DType dtype, const MatrixShape& shape) {
  if (shape.ranks == 0) {  // Contiguous, so that an optimizer can update it in place.
    weight = arena.push(dtype, shape.outputs, shape.inputs);
    return;
  }
  const Tensor whole = arena.push(dtype, shape.outputs + shape.ranks, widened_columns(shape.inputs, shape.ranks));
  weight = whole.slice_rows(0, shape.outputs).slice_columns(0, shape.inputs);
  a = whole.slice_rows(shape.outputs, shape.ranks).slice_columns(0, shape.inputs);
  b = whole.slice_rows(0, shape.outputs).slice_columns(shape.inputs, shape.ranks);
}

void JoinedMatrix::stage(Device& device, Adapters adapters) const {
  if (!adapters.empty()) device.run(op::StageAdapters{{adapters, a, b}});
}

void JoinedMatrix::attach_to(op::Linear& linear) const {
  linear.weight = weight;
  linear.low_rank.a = a;
  linear.low_rank.b = b;
}

}  // namespace burnish
