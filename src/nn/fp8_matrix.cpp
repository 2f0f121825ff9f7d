// A Linear's products in FP8, to which the adapters' terms are added in bf16. Tensor cores want the summed axis along
// the rows of both FP8 operands, so forward takes the weight as it is, and backward its transpose.
#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "nn/short_pass.h"

namespace burnish {
namespace {

/// All but where the operands come from.
class Fp8Matrix : public FrozenMatrix {
 public:
  bool is_fp8() const final { return true; }

  JoinedMatrix joined(Device& /*device*/, Adapters /*adapters*/) const final { fail("an FP8 matrix has no bf16 form"); }

  void forward(Device& device, op::Linear linear, const op::Fp8Rows& encoded) const override {
    const Arena::Scope scope(device.arena());
    const op::ThinProduct thin = run_adapters(device, linear, staged(device, linear.low_rank.adapters));
    if (!linear.output) return;
    device.run(op::Fp8Product{.left = encoded.codes ? encoded : encode_fp8(device, linear.input),
                              .right = weight(device, false),
                              .bias = linear.bias,
                              .output = linear.output,
                              .thin = thin});
  }

  void backward(Device& device, op::LinearBackward backward, const op::Fp8Rows& encoded) const override {
    const Arena::Scope scope(device.arena());
    const op::ThinProduct thin = run_adapters(device, backward, staged(device, backward.forward.low_rank.adapters));
    device.run(op::Fp8Product{.left = encoded.codes ? encoded : encode_fp8(device, backward.d_output),
                              .right = weight(device, true),
                              .accumulate = backward.d_hidden && !thin.left,
                              .output = backward.d_input,
                              .thin = thin});
  }

  void add_gradient(Device& device, const op::WeightGradient& gradient) const final {
    const Arena::Scope scope(device.arena());
    device.run(op::Fp8Product{.left = encode_fp8(device, gradient.d_output, true),
                              .right = encode_fp8(device, gradient.input, true),
                              .accumulate = true,
                              .output = gradient.d_weight});
  }

 private:
  /// These may push what they return.
  virtual op::Fp8Rows weight(Device& device, bool transpose) const = 0;
  virtual op::LowRank staged(Device& device, Adapters adapters) const = 0;
};

/// Loaded in bf16. A frozen weight is then held twice in FP8, in the place of those values. If they are to be trained
/// or saved, they stay, and each product encodes them.
class DenseFp8Matrix final : public Fp8Matrix {
 public:
  DenseFp8Matrix(const BuildContext& context, const MatrixShape& shape)
      : loaded_(context.arena.push(DType::BF16, shape.outputs, shape.inputs)),
        low_rank_(push_low_rank(context.arena, shape)) {
    add_weights(context, shape, loaded_);
    const ModelSpec& model = context.model;
    const auto is_trained = [&](const auto& projection) {
      return model.trained.contains({projection.site, Role::Weight});
    };
    if ((model.adapters.empty() && !model.trained.empty()) || std::ranges::any_of(shape.projections, is_trained))
      return;
    rows_ = {{loaded_.data, DType::U8, shape.outputs, shape.inputs, shape.inputs},
             context.arena.push(DType::F32, 1, shape.outputs)};
    columns_ = {{loaded_.row<std::byte>() + loaded_.size(), DType::U8, shape.inputs, shape.outputs, shape.outputs},
                context.arena.push(DType::F32, 1, shape.inputs)};
  }

  void finish_loading(Device& device) const override {
    if (!rows_.codes) return;
    const Arena::Scope scope(device.arena());
    const Tensor copy = device.arena().push(DType::BF16, loaded_.rows, loaded_.columns);
    device.run(op::Copy{loaded_, copy});
    device.run(op::EncodeFp8{copy, rows_});
    device.run(op::EncodeFp8{copy, columns_, true});
  }

  void stage(Device& device, Adapters adapters) const override {
    if (!adapters.empty()) device.run(op::StageAdapters{staged(device, adapters)});
  }

 private:
  op::Fp8Rows weight(Device& device, bool transpose) const override {
    if (!rows_.codes) return encode_fp8(device, loaded_, transpose);
    return transpose ? columns_ : rows_;
  }

  op::LowRank staged(Device& /*device*/, Adapters adapters) const override {
    return {adapters, low_rank_.a, low_rank_.b};
  }

  Tensor loaded_;
  op::LowRank low_rank_;
  op::Fp8Rows rows_;
  op::Fp8Rows columns_;
};

/// Only the codes stay in memory, with the FP8 scales of the rows and of the columns. Short passes are faster in
/// bf16.
class QuantizedFp8Matrix final : public Fp8Matrix {
 public:
  QuantizedFp8Matrix(const BuildContext& context, const MatrixShape& shape)
      : shape_(shape),
        row_scales_(context.arena.push(DType::F32, 1, shape.outputs)),
        column_scales_(context.arena.push(DType::F32, 1, shape.inputs)) {
    for (const auto& [site, first, outputs] : shape.projections)
      sources_.push_back(context.add_codes(site, *context.model.format_of(site), outputs * shape.inputs));
  }

  void finish_loading(Device& device) const override {
    const Arena::Scope scope(device.arena());
    const Tensor decoded = device.arena().push(DType::BF16, shape_.outputs, shape_.inputs);
    for (size_t i = 0; i < sources_.size(); ++i) {
      op::Decode decode = sources_[i];
      decode.output = decoded.slice_rows(shape_.projections[i].first_output, shape_.projections[i].outputs);
      device.run(decode);
    }
    device.run(op::EncodeFp8{decoded, {.scales = row_scales_}});
    device.run(op::EncodeFp8{decoded, {.scales = column_scales_}, true});
  }

  bool attach_to(op::FusedLinear& fused) const override { return attach_codes(shape_, sources_, fused.codes); }

  void forward(Device& device, op::Linear linear, const op::Fp8Rows& encoded) const override {
    if (!run_if_short(device, shape_, sources_, linear)) Fp8Matrix::forward(device, linear, encoded);
  }

  void backward(Device& device, op::LinearBackward backward, const op::Fp8Rows& encoded) const override {
    if (!run_if_short(device, shape_, sources_, backward)) Fp8Matrix::backward(device, backward, encoded);
  }

 private:
  op::Fp8Rows weight(Device& device, bool transpose) const override {
    const Tensor& scales = transpose ? column_scales_ : row_scales_;
    const Tensor codes = device.arena().push(DType::U8, scales.columns, transpose ? shape_.outputs : shape_.inputs);
    for (size_t i = 0; i < sources_.size(); ++i) {
      const auto& [site, first, outputs] = shape_.projections[i];
      const op::Fp8Rows share =
          transpose ? op::Fp8Rows{codes.slice_columns(first, outputs), scales}
                    : op::Fp8Rows{codes.slice_rows(first, outputs), scales.slice_columns(first, outputs)};
      device.run(op::DecodeFp8{sources_[i], share, transpose});
    }
    return {codes, scales};
  }

  op::LowRank staged(Device& device, Adapters adapters) const override {
    return stage_low_rank(device, shape_, adapters);
  }

  MatrixShape shape_;
  Tensor row_scales_;
  Tensor column_scales_;
  std::vector<op::Decode> sources_;
};

}  // namespace

op::Fp8Rows encode_fp8(Device& device, const Tensor& matrix, bool transpose) {
  const op::Fp8Rows rows = transpose ? push_fp8(device.arena(), matrix.columns, round_up(matrix.rows, op::kFp8Multiple))
                                     : push_fp8(device.arena(), matrix.rows, matrix.columns);
  device.run(op::EncodeFp8{matrix, rows, transpose});
  return rows;
}

std::unique_ptr<FrozenMatrix> make_fp8_matrix(const BuildContext& context, const MatrixShape& shape) {
  if (context.model.format_of(shape.projections.front().site) == nullptr)
    return std::make_unique<DenseFp8Matrix>(context, shape);
  return std::make_unique<QuantizedFp8Matrix>(context, shape);
}

}  // namespace burnish
