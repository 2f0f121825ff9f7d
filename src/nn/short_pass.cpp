#include "nn/short_pass.h"

#include <optional>

namespace burnish {
namespace {

/// With only its input and weight.
std::optional<op::QuantizedProduct> short_product(Device& device, const MatrixShape& shape,
                                                  std::span<const op::Decode> codes, const Tensor& input) {
  if (input.dtype != DType::BF16 || codes.size() != shape.projections.size() ||
      input.rows > device.backend().info().short_pass_tokens) {
    return {};
  }
  op::QuantizedProduct product{.input = input};
  if (codes.size() > product.weight.size()) return {};
  for (size_t i = 0; i < codes.size(); ++i) {
    if (codes[i].format.bits != 4) return {};
    const int64_t outputs = shape.projections[i].outputs;
    for (const int64_t size : {outputs, shape.inputs, codes[i].format.block_size}) {
      if (size % op::kQuantizedMultiple != 0) return {};
    }
    product.weight.at(i) = codes[i];
    product.weight.at(i).output = {.dtype = input.dtype, .rows = outputs, .columns = shape.inputs};
  }
  return product;
}

}  // namespace

bool run_if_short(Device& device, const MatrixShape& shape, std::span<const op::Decode> codes,
                  const op::Linear& linear) {
  auto product = short_product(device, shape, codes, linear.input);
  if (!product) return false;
  const Arena::Scope scope(device.arena());
  product->thin = run_adapters(device, linear, stage_low_rank(device, shape, linear.low_rank.adapters));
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
  product->thin = run_adapters(device, backward, stage_low_rank(device, shape, backward.forward.low_rank.adapters));
  product->accumulate = backward.d_hidden && !product->thin.left;
  product->output = backward.d_input;
  device.run(*product);
  return true;
}

}  // namespace burnish
