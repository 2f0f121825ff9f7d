// Products in FP8 or INT8 and with quantised weights, made of ordinary ones. sm_90 has kernels that do it all at once.
#include <utility>

#include "backends/gpu/product_job.h"

namespace burnish::gpu {
namespace {

/// Writes the thin term, and returns the product that is to be added to it.
Product after_thin(const Call& call, Product product, const op::ThinProduct& thin) {
  if (!thin.left) return product;
  multiply(call, {.left = thin.left,
                  .right = thin.right,
                  .transpose_right = thin.transpose_right,
                  .accumulate = product.accumulate,
                  .output = product.output});
  product.accumulate = true;
  return product;
}

}  // namespace

void run(const Call& call, const op::ByteProduct& op) {
  const Product product = after_thin(call,
                                     {.left = op.left.codes,
                                      .right = op.right.codes,
                                      .transpose_right = true,
                                      .bias = op.bias,
                                      .accumulate = op.accumulate,
                                      .output = op.output,
                                      .left_scales = op.left.scales,
                                      .right_scales = op.right.scales},
                                     op.thin);
  if (call.backend.uses_library(call.tier, op)) return call.backend.library()->multiply(product, call.workspace);
  byte_product(call, product, op.left.format);
}

int64_t quantized_workspace(const op::QuantizedProduct& op) {
  return kProductWorkspace + op.input.columns * op.output.columns * size_of(DType::BF16);
}

void run(const Call& call, const op::QuantizedProduct& op) {
  const int64_t columns = op.weight.front().output.columns;
  Tensor weight{call.workspace + kProductWorkspace, DType::BF16, 0, columns, columns};
  for (op::Decode part : op.weight) {
    const int64_t first = std::exchange(weight.rows, weight.rows + part.output.rows);
    part.output = weight.slice_rows(first, part.output.rows);
    if (part.output.rows > 0) run(call, part);
  }
  const Product product = after_thin(call,
                                     {.left = op.input,
                                      .right = weight,
                                      .transpose_right = op.transpose_weight,
                                      .bias = op.bias,
                                      .accumulate = op.accumulate,
                                      .output = op.output},
                                     op.thin);
  multiply(call, product);
}

}  // namespace burnish::gpu
