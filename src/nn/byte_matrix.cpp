// A Linear's products in FP8 or INT8, to which the adapters' terms are added in bf16. Tensor cores want the summed
// axis along the rows of both such operands, so forward takes the weight as it is, and backward its transpose.
#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "nn/short_pass.h"

namespace burnish {
namespace {

/// All but where the operands come from.
class ByteMatrix : public FrozenMatrix {
 public:
  explicit ByteMatrix(ProductFormat format) : format_(format) {}

  std::optional<ProductFormat> byte_format() const final { return format_; }

  JoinedMatrix joined(Device& /*device*/, Adapters /*adapters*/) const final {
    fail("a matrix in bytes has no bf16 form");
  }

  void forward(Device& device, op::Linear linear, const op::ByteRows& encoded) const override {
    const Arena::Scope scope(device.arena());
    const op::ThinProduct thin = run_adapters(device, linear, staged(device, linear.low_rank.adapters));
    if (!linear.output) return;
    device.run(op::ByteProduct{.left = encoded.codes ? encoded : encode_bytes(device, format(), linear.input),
                               .right = weight(device, false),
                               .bias = linear.bias,
                               .output = linear.output,
                               .thin = thin});
  }

  void backward(Device& device, op::LinearBackward backward, const op::ByteRows& encoded) const override {
    const Arena::Scope scope(device.arena());
    const op::ThinProduct thin = run_adapters(device, backward, staged(device, backward.forward.low_rank.adapters));
    if (!backward.d_input) return;
    device.run(op::ByteProduct{.left = encoded.codes ? encoded : encode_bytes(device, format(), backward.d_output),
                               .right = weight(device, true),
                               .accumulate = backward.d_hidden && !thin.left,
                               .output = backward.d_input,
                               .thin = thin});
  }

  void add_gradient(Device& device, const op::WeightGradient& gradient) const final {
    const Arena::Scope scope(device.arena());
    device.run(op::ByteProduct{.left = encode_bytes(device, format(), gradient.d_output, true),
                               .right = encode_bytes(device, format(), gradient.input, true),
                               .accumulate = true,
                               .output = gradient.d_weight});
  }

 protected:
  ProductFormat format() const { return format_; }

 private:
  /// These may push what they return.
  virtual op::ByteRows weight(Device& device, bool transpose) const = 0;
  virtual op::LowRank staged(Device& device, Adapters adapters) const = 0;

  ProductFormat format_;
};

/// Loaded in bf16. A frozen weight is then held twice in bytes, in the place of those values. If they are to be trained
/// or saved, they stay, and each product encodes them.
class DenseByteMatrix final : public ByteMatrix {
 public:
  DenseByteMatrix(const BuildContext& context, const MatrixShape& shape)
      : ByteMatrix(context.model.products),
        loaded_(context.arena.push(DType::BF16, shape.outputs, shape.inputs)),
        low_rank_(push_low_rank(context.arena, shape)) {
    add_weights(context, shape, loaded_);
    const ModelSpec& model = context.model;
    const auto is_trained = [&](const auto& projection) {
      return model.trained.contains({projection.site, Role::Weight});
    };
    if ((model.adapters.empty() && !model.trained.empty()) || std::ranges::any_of(shape.projections, is_trained))
      return;
    rows_ = {{loaded_.data, DType::U8, shape.outputs, shape.inputs, shape.inputs},
             context.arena.push(DType::F32, 1, shape.outputs),
             format()};
    columns_ = {{loaded_.row<std::byte>() + loaded_.size(), DType::U8, shape.inputs, shape.outputs, shape.outputs},
                context.arena.push(DType::F32, 1, shape.inputs),
                format()};
  }

  void finish_loading(Device& device) const override {
    if (!rows_.codes) return;
    const Arena::Scope scope(device.arena());
    const Tensor copy = device.arena().push(DType::BF16, loaded_.rows, loaded_.columns);
    device.run(op::Copy{loaded_, copy});
    device.run(op::EncodeBytes{copy, rows_});
    device.run(op::EncodeBytes{copy, columns_, true});
  }

  void stage(Device& device, Adapters adapters) const override {
    if (!adapters.empty()) device.run(op::StageAdapters{staged(device, adapters)});
  }

 private:
  op::ByteRows weight(Device& device, bool transpose) const override {
    if (!rows_.codes) return encode_bytes(device, format(), loaded_, transpose);
    return transpose ? columns_ : rows_;
  }

  op::LowRank staged(Device& /*device*/, Adapters adapters) const override {
    return {adapters, low_rank_.a, low_rank_.b};
  }

  Tensor loaded_;
  op::LowRank low_rank_;
  op::ByteRows rows_;
  op::ByteRows columns_;
};

/// Only the codes stay in memory, with the bytes' scales of the rows and of the columns. Short passes are faster in
/// bf16.
class QuantizedByteMatrix final : public ByteMatrix {
 public:
  QuantizedByteMatrix(const BuildContext& context, const MatrixShape& shape)
      : ByteMatrix(context.model.products),
        shape_(shape),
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
    device.run(op::EncodeBytes{decoded, {.scales = row_scales_, .format = format()}});
    device.run(op::EncodeBytes{decoded, {.scales = column_scales_, .format = format()}, true});
  }

  bool attach_to(op::FusedLinear& fused) const override { return attach_codes(shape_, sources_, fused.codes); }

  void forward(Device& device, op::Linear linear, const op::ByteRows& encoded) const override {
    if (!run_if_short(device, shape_, sources_, linear)) ByteMatrix::forward(device, linear, encoded);
  }

  void backward(Device& device, op::LinearBackward backward, const op::ByteRows& encoded) const override {
    if (!run_if_short(device, shape_, sources_, backward)) ByteMatrix::backward(device, backward, encoded);
  }

 private:
  op::ByteRows weight(Device& device, bool transpose) const override {
    const Tensor& scales = transpose ? column_scales_ : row_scales_;
    const Tensor codes = device.arena().push(DType::U8, scales.columns, transpose ? shape_.outputs : shape_.inputs);
    for (size_t i = 0; i < sources_.size(); ++i) {
      const auto& [site, first, outputs] = shape_.projections[i];
      const op::ByteRows share =
          transpose ? op::ByteRows{codes.slice_columns(first, outputs), scales, format()}
                    : op::ByteRows{codes.slice_rows(first, outputs), scales.slice_columns(first, outputs), format()};
      device.run(op::DecodeBytes{sources_[i], share, transpose});
    }
    return {codes, scales, format()};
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

op::ByteRows encode_bytes(Device& device, ProductFormat format, const Tensor& matrix, bool transpose) {
  const op::ByteRows rows =
      transpose ? push_bytes(device.arena(), format, matrix.columns, round_up(matrix.rows, op::kByteMultiple))
                : push_bytes(device.arena(), format, matrix.rows, matrix.columns);
  device.run(op::EncodeBytes{matrix, rows, transpose});
  return rows;
}

std::unique_ptr<FrozenMatrix> make_byte_matrix(const BuildContext& context, const MatrixShape& shape) {
  if (context.model.format_of(shape.projections.front().site) == nullptr)
    return std::make_unique<DenseByteMatrix>(context, shape);
  return std::make_unique<QuantizedByteMatrix>(context, shape);
}

}  // namespace burnish
