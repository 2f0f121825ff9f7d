// The frozen product in FP8, added onto the adapters' product in bf16. Tensor cores want the summed axis along the rows
// of both FP8 operands, so the weight is held twice, as it is and transposed. The two take the place of the bf16 values
// that were loaded.
#include "core/error.h"
#include "nn/frozen_matrix.h"

namespace burnish {
namespace {

/// Encodes `left`, and runs the product with it.
void multiply(Device& device, const Tensor& left, op::Fp8Product product) {
  Arena& arena = device.arena();
  const Arena::Scope scope(arena);
  product.left = {arena.push(DType::U8, left.rows, left.columns), arena.push(DType::F32, 1, left.rows)};
  device.run(op::EncodeFp8{left, product.left});
  device.run(product);
}

class Fp8Matrix final : public FrozenMatrix {
 public:
  Fp8Matrix(const BuildContext& context, const MatrixShape& shape)
      : loaded_(context.arena.push(DType::BF16, shape.outputs, shape.inputs)),
        rows_{{loaded_.data, DType::U8, shape.outputs, shape.inputs, shape.inputs},
              context.arena.push(DType::F32, 1, shape.outputs)},
        columns_{{loaded_.row<std::byte>() + loaded_.size(), DType::U8, shape.inputs, shape.outputs, shape.outputs},
                 context.arena.push(DType::F32, 1, shape.inputs)},
        a_(context.arena.push(DType::BF16, shape.ranks, shape.inputs)),
        b_(context.arena.push(DType::BF16, shape.outputs, shape.ranks)) {
    add_weights(context, shape, loaded_);
  }

  void finish_loading(Device& device) const override {
    const Arena::Scope scope(device.arena());
    const Tensor copy = device.arena().push(DType::BF16, loaded_.rows, loaded_.columns);
    const Tensor transposed = device.arena().push(DType::BF16, loaded_.columns, loaded_.rows);
    device.run(op::Copy{loaded_, copy});
    device.run(op::Copy{loaded_, transposed, true});
    device.run(op::EncodeFp8{copy, rows_});
    device.run(op::EncodeFp8{transposed, columns_});
  }

  void stage(Device& device, Adapters adapters) const override {
    if (!adapters.empty()) device.run(op::StageAdapters{{adapters, a_, b_}});
  }

  JoinedMatrix joined(Device& /*device*/, Adapters /*adapters*/) const override {
    fail("an FP8 matrix has no bf16 form");
  }

  void forward(Device& device, op::Linear linear) const override {
    const bool adapted = !linear.low_rank.adapters.empty();
    if (adapted) device.run(adapters_alone(linear));
    if (linear.output)
      multiply(device, linear.input,
               {.right = rows_, .bias = linear.bias, .accumulate = adapted, .output = linear.output});
  }

  void backward(Device& device, op::LinearBackward backward) const override {
    const bool adapted = a_.rows > 0;
    backward.forward = adapters_alone(backward.forward);
    if (adapted) device.run(backward);
    multiply(device, backward.d_output, {.right = columns_, .accumulate = adapted, .output = backward.d_input});
  }

 private:
  op::Linear adapters_alone(op::Linear linear) const {
    linear.low_rank = {linear.low_rank.adapters, a_, b_};
    linear.bias = {};
    return linear;
  }

  Tensor loaded_;
  op::Fp8Rows rows_;
  op::Fp8Rows columns_;
  Tensor a_;
  Tensor b_;
};

}  // namespace

std::unique_ptr<FrozenMatrix> make_fp8_matrix(const BuildContext& context, const MatrixShape& shape) {
  return std::make_unique<Fp8Matrix>(context, shape);
}

}  // namespace burnish
