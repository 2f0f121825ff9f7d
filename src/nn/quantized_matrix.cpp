// Only the codes stay in memory. Each product first builds the joined matrix on the stack.
#include <variant>

#include "core/arithmetic.h"
#include "nn/frozen_matrix.h"

namespace burnish {
namespace {

Tensor add_frozen(const BuildContext& context, Site site, Role role, DType dtype, int64_t rows, int64_t columns) {
  const Tensor value = context.arena.push(dtype, rows, columns);
  context.parameters.add_frozen(site, role, value);
  return value;
}

op::Decode add_codes(const BuildContext& context, Site site, const op::Quantization& format, int64_t values) {
  const auto add = [&](Role role, DType dtype, int64_t count) {
    return add_frozen(context, site, role, dtype, 1, count);
  };
  const int64_t blocks = ceil_div(values, format.block_size);
  op::Decode decode{.format = format,
                    .codes = add(Role::Codes, DType::U8, ceil_div(values * format.bits, 8)),
                    .code_values = add(Role::CodeValues, DType::F32, 1 << format.bits),
                    .scales = add(Role::Scales, format.nested ? DType::U8 : DType::F32, blocks)};
  if (format.nested) {
    decode.scale_values = add(Role::ScaleValues, DType::F32, 256);
    decode.scale_scales = add(Role::ScaleScales, DType::F32, ceil_div(blocks, op::kScalesPerNest));
    decode.scale_offset = add(Role::ScaleOffset, DType::F32, 1);
  }
  return decode;
}

class QuantizedMatrix final : public FrozenMatrix {
 public:
  QuantizedMatrix(const BuildContext& context, const MatrixShape& shape) : shape_(shape), dtype_(context.model.dtype) {
    for (const auto& [site, first, outputs] : shape.projections) {
      if (const op::Quantization* format = context.model.format_of(site)) {
        sources_.emplace_back(add_codes(context, site, *format, outputs * shape.inputs));
      } else {
        sources_.emplace_back(add_frozen(context, site, Role::Weight, dtype_, outputs, shape.inputs));
      }
    }
  }

  void forward(Device& device, op::Linear linear) const override {
    const Arena::Scope scope(device.arena());
    build(device, linear, static_cast<bool>(linear.output));
    device.run(linear);
  }

  void backward(Device& device, op::LinearBackward backward) const override {
    const Arena::Scope scope(device.arena());
    build(device, backward.forward, true);
    device.run(backward);
  }

 private:
  void build(Device& device, op::Linear& linear, bool needs_weight) const {
    const JoinedMatrix matrix(device.arena(), dtype_, shape_);
    matrix.attach_to(linear);
    matrix.stage(device, linear.low_rank.adapters);
    if (!needs_weight) return;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const Tensor rows = matrix.weight.slice_rows(shape_.projections[i].first_output, shape_.projections[i].outputs);
      if (const auto* dense = std::get_if<Tensor>(&sources_[i])) {
        device.run(op::Copy{*dense, rows});
      } else {
        op::Decode decode = std::get<op::Decode>(sources_[i]);
        decode.output = rows;
        device.run(decode);
      }
    }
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
