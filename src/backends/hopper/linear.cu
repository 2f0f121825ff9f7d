#include "backends/hopper/linear.h"
#include "backends/hopper/linear_parts.h"

namespace burnish::hopper {

bool takes(const op::Linear& op) { return takes_short_pass(op) || takes_projection(op) || takes_gated_product(op); }
bool takes(const op::LinearBackward& op) { return takes_short_pass(op.forward); }

int64_t linear_workspace(const op::Linear& op) { return takes_gated_product(op) ? gated_workspace(op.glu) : 0; }

void linear(const gpu::Call& call, const op::Linear& op) {
  op::Linear adapters = op;
  adapters.output = {};
  adapters.glu = {};
  if (takes_short_pass(op) && !op.has_hidden) {
    short_adapters(call, op);
  } else if (takes_projection(op)) {
    project(call, op);
  } else {
    gpu::run(call, adapters);
  }
  op::Linear product = op;
  product.stages = false;
  product.has_hidden = true;
  takes_gated_product(op) ? gated_product(call, product) : gpu::run(call, product);
}

void linear(const gpu::Call& call, const op::LinearBackward& op) {
  short_adapters(call, op);
  op::LinearBackward product = op;
  product.forward.stages = false;
  product.has_d_hidden = product.leaves_d_a = true;
  gpu::run(call, product);
}

}  // namespace burnish::hopper
