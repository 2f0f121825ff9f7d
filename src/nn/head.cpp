#include "nn/head.h"

#include <algorithm>

namespace burnish {

op::Linear Head::project(const Pass& pass, const Tensor& hidden) const {
  pass.device.place = {"head"};
  const op::Linear linear{
      .input = hidden, .weight = weight_, .output = pass.device.arena().push(pass.dtype, hidden.rows, weight_.rows)};
  pass.device.run(linear);
  return linear;
}

void Head::score(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
                 const Tensor& log_probs) const {
  Device& device = pass.device;
  const Arena::Scope scope(device.arena());
  const int64_t count = targets.rows.columns;
  const Tensor chosen = device.arena().push(pass.dtype, count, hidden.columns);
  device.run(op::GatherRows{.source = hidden, .indices = targets.rows, .output = chosen});

  for (int64_t first = 0; first < count; first += chunk_rows) {
    const Arena::Scope chunk_scope(device.arena());
    const int64_t rows = std::min(chunk_rows, count - first);
    const op::Linear linear = project(pass, chosen.slice_rows(first, rows));
    device.run(op::CrossEntropy{.logits = linear.output,
                                .targets = targets.ids.slice_columns(first, rows),
                                .weights = targets.weights ? targets.weights.slice_columns(first, rows) : Tensor{},
                                .log_probs = log_probs.slice_columns(first, rows)});
    if (targets.weights) {
      if (d_weight_) device.run(op::WeightGradient{linear.output, linear.input, d_weight_});
      device.run(op::LinearBackward{.forward = linear, .d_output = linear.output, .d_input = linear.input});
    }
  }
  if (targets.weights) device.run(op::GatherRows{.source = chosen, .indices = targets.row_of_token, .output = hidden});
}

}  // namespace burnish
