#include "nn/short_pass.h"

#include <optional>

namespace burnish {
namespace {

/// With only its input and weight.
std::optional<op::QuantizedProduct> short_product(Device& device, const MatrixShape& shape,
                                                  std::span<const op::Decode> codes, const Tensor& input) {
  if (input.dtype != DType::BF16 || input.rows > device.backend().info().short_pass_tokens) return {};
  for (const MatrixShape::Slice& projection : shape.projections) {
    if (projection.outputs % op::kQuantizedMultiple != 0) return {};
  }
  op::QuantizedProduct product{.input = input};
  return attach_codes(shape, codes, product.weight) ? std::optional(product) : std::nullopt;
}

/// The op's adapters, with working copies that are yet to be written.
op::LowRank room_for(Device& device, const MatrixShape& shape, const op::Linear& linear) {
  op::LowRank low_rank = push_low_rank(device.arena(), shape);
  low_rank.adapters = linear.low_rank.adapters;
  return low_rank;
}

}  // namespace

bool attach_codes(const MatrixShape& shape, std::span<const op::Decode> codes, std::span<op::Decode> parts) {
  if (codes.size() != shape.projections.size() || codes.size() > parts.size()) return false;
  for (size_t i = 0; i < codes.size(); ++i) {
    if (codes[i].format.bits != 4) return false;
    for (const int64_t size : {shape.inputs, codes[i].format.block_size}) {
      if (size % op::kQuantizedMultiple != 0) return false;
    }
    parts[i] = codes[i];
    parts[i].output = {.dtype = DType::BF16, .rows = shape.projections[i].outputs, .columns = shape.inputs};
  }
  return true;
}

bool run_if_short(Device& device, const MatrixShape& shape, std::span<const op::Decode> codes,
                  const op::Linear& linear) {
  auto product = short_product(device, shape, codes, linear.input);
  if (!product) return false;
  const Arena::Scope scope(device.arena());
  op::Linear staging = linear;
  staging.stages = true;
  product->thin = run_adapters(device, staging, room_for(device, shape, linear));
  product->transpose_weight = true;
  product->bias = linear.bias;
  product->output = linear.output;
  if (linear.output) device.run(*product);
  return true;
}

bool run_if_short(Device& device, const MatrixShape& shape, std::span<const op::Decode> codes,
                  const op::LinearBackward& backward) {
  auto product = short_product(device, shape, codes, backward.d_output);
  if (!product) return false;
  const Arena::Scope scope(device.arena());
  op::LinearBackward staging = backward;
  staging.forward.stages = true;
  product->thin = run_adapters(device, staging, room_for(device, shape, backward.forward));
  product->accumulate = backward.d_hidden && !product->thin.left;
  product->output = backward.d_input;
  if (backward.d_input) device.run(*product);
  return true;
}

}  // namespace burnish
