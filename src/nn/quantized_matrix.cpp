// Only the codes stay in memory. In a long pass, each product first builds the joined matrix on the stack.
#include <variant>

#include "nn/short_pass.h"

namespace burnish {
namespace {

class QuantizedMatrix final : public FrozenMatrix {
 public:
  QuantizedMatrix(const BuildContext& context, const MatrixShape& shape) : shape_(shape), dtype_(context.model.dtype) {
    for (const auto& [site, first, outputs] : shape.projections) {
      if (const op::Quantization* format = context.model.format_of(site)) {
        sources_.emplace_back(codes_.emplace_back(context.add_codes(site, *format, outputs * shape.inputs)));
      } else {
        sources_.emplace_back(context.add_frozen(site, Role::Weight, dtype_, outputs, shape.inputs));
      }
    }
  }

  JoinedMatrix joined(Device& device, Adapters adapters) const override { return build(device, adapters, true); }

  bool attach_to(op::FusedLinear& fused) const override { return attach_codes(shape_, codes_, fused.codes); }

  void forward(Device& device, op::Linear linear, const op::ByteRows& /*encoded*/) const override {
    if (run_if_short(device, shape_, codes_, linear)) return;
    const Arena::Scope scope(device.arena());
    build(device, linear.low_rank.adapters, static_cast<bool>(linear.output)).attach_to(linear);
    device.run(linear);
  }

  void backward(Device& device, op::LinearBackward backward, const op::ByteRows& /*encoded*/) const override {
    if (run_if_short(device, shape_, codes_, backward)) return;
    const Arena::Scope scope(device.arena());
    build(device, backward.forward.low_rank.adapters, static_cast<bool>(backward.d_input)).attach_to(backward.forward);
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
  std::vector<op::Decode> codes_;                          ///< The quantised ones among them.
};

}  // namespace

std::unique_ptr<FrozenMatrix> make_quantized_matrix(const BuildContext& context, const MatrixShape& shape) {
  return std::make_unique<QuantizedMatrix>(context, shape);
}

}  // namespace burnish
