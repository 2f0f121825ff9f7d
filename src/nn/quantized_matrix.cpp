// Only the codes stay in memory. Each product first builds the joined matrix on the stack.
#include <variant>

#include "nn/frozen_matrix.h"

namespace burnish {
namespace {

class QuantizedMatrix final : public FrozenMatrix {
 public:
  QuantizedMatrix(const BuildContext& context, const MatrixShape& shape) : shape_(shape), dtype_(context.model.dtype) {
    for (const auto& [site, first, outputs] : shape.projections) {
      if (const op::Quantization* format = context.model.format_of(site)) {
        sources_.emplace_back(context.add_codes(site, *format, outputs * shape.inputs));
      } else {
        sources_.emplace_back(context.add_frozen(site, Role::Weight, dtype_, outputs, shape.inputs));
      }
    }
  }

  JoinedMatrix joined(Device& device, Adapters adapters) const override { return build(device, adapters, true); }

  void forward(Device& device, op::Linear linear) const override {
    const Arena::Scope scope(device.arena());
    build(device, linear.low_rank.adapters, static_cast<bool>(linear.output)).attach_to(linear);
    device.run(linear);
  }

  void backward(Device& device, op::LinearBackward backward) const override {
    const Arena::Scope scope(device.arena());
    build(device, backward.forward.low_rank.adapters, true).attach_to(backward.forward);
    device.run(backward);
  }

 private:
  JoinedMatrix build(Device& device, Adapters adapters, bool needs_weight) const {
    const JoinedMatrix matrix(device.arena(), dtype_, shape_);
    matrix.stage(device, adapters);
    for (size_t i = 0; i < sources_.size() && needs_weight; ++i) {
      const Tensor rows = matrix.weight.slice_rows(shape_.projections[i].first_output, shape_.projections[i].outputs);
      if (const auto* dense = std::get_if<Tensor>(&sources_[i])) {
        device.run(op::Copy{*dense, rows});
      } else {
        op::Decode decode = std::get<op::Decode>(sources_[i]);
        decode.output = rows;
        device.run(decode);
      }
    }
    return matrix;
  }

  MatrixShape shape_;
  DType dtype_;
  std::vector<std::variant<Tensor, op::Decode>> sources_;  ///< A checkpoint may leave some projections unquantised.
};

}  // namespace

std::unique_ptr<FrozenMatrix> make_quantized_matrix(const BuildContext& context, const MatrixShape& shape) {
  return std::make_unique<QuantizedMatrix>(context, shape);
}

}  // namespace burnish
