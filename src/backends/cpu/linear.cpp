#include <algorithm>

#include "backends/cpu/bf16_product.h"
#include "backends/cpu/low_rank.h"
#include "backends/cpu/product.h"

namespace burnish::cpu {
namespace {

void multiply(const Resources& resources, const Product& product, bool generates = false) {
  // Beyond these, packing the weights pays.
  const int64_t few_rows = !generates ? 1 : resources.bf16_products ? 16 : 96;
  if (product.result.rows <= few_rows && product.right.transposed) return multiply_few_rows(resources.team, product);
  if (resources.bf16_products) return multiply_in_bf16(resources.team, resources.scratch, product);
  multiply(resources.team, resources.scratch, product);
}

}  // namespace

int64_t workspace_floats(const op::Linear& op, const Team& team) {
  return std::max(product_floats(team), low_rank_floats(op, team));
}
int64_t workspace_floats(const op::LinearBackward& op, const Team& team) { return workspace_floats(op.forward, team); }

void run(const op::Linear& op, const Resources& resources) {
  const Team& team = resources.team;
  const bool adapted = !op.low_rank.adapters.empty();
  if (adapted && !op.has_hidden) compute_hidden(op, resources);
  if (!op.output) return;

  const bool biased = static_cast<bool>(op.bias);
  if (biased) {
    team.for_rows(op.output,
                  [&](int64_t row) { std::copy_n(op.bias.row<float>(), op.bias.columns, op.output.row<float>(row)); });
  }
  const Tensor input = join_columns(op.input, op.hidden);
  const Tensor weight = join_columns(op.weight, op.low_rank.b);
  if (adapted && input && weight)
    return multiply(resources, {{input}, transpose(weight), op.output, biased}, op.generates);
  multiply(resources, {{op.input}, transpose(op.weight), op.output, biased}, op.generates);
  if (adapted) multiply(resources, {{op.hidden}, transpose(op.low_rank.b), op.output, true}, op.generates);
}

void run(const op::LinearBackward& op, const Resources& resources) {
  const op::Linear& forward = op.forward;
  const Product frozen{{op.d_output}, {forward.weight}, op.d_input};
  if (forward.low_rank.adapters.empty()) return multiply(resources, frozen);

  compute_d_hidden(op, resources);
  add_adapter_gradients(op, resources);
  if (!op.d_input) return;
  const Tensor d_output = join_columns(op.d_output, op.d_hidden);
  const Tensor weight = join_rows(forward.weight, forward.low_rank.a);
  if (forward.dropout.probability > 0) {
    multiply(resources, frozen);
    add_masked_d_input(op, resources);
  } else if (d_output && weight) {
    multiply(resources, {{d_output}, {weight}, op.d_input});
  } else {
    multiply(resources, frozen);
    multiply(resources, {{op.d_hidden}, {forward.low_rank.a}, op.d_input, true});
  }
}

}  // namespace burnish::cpu
