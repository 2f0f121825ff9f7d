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

  void forward(Device& device, op::Linear linear) const override {
    matrix_.attach_to(linear);
    device.run(linear);
  }

  void backward(Device& device, op::LinearBackward backward) const override {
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
