#include "nn/head.h"

#include <algorithm>
#include <cmath>

namespace burnish {

op::Linear Head::project(const Pass& pass, const Tensor& hidden) const {
  pass.device.place = {"head"};
  const op::Linear linear{.input = hidden,
                          .weight = matrix_.weight,
                          .output = pass.device.arena().push(pass.dtype, hidden.rows, matrix_.weight.rows),
                          .generates = pass.state != nullptr};
  if (!pass.run_if_supported({.norm = {hidden}, .weight = linear.weight, .output = linear.output}))
    pass.device.run(linear);
  return linear;
}

std::vector<float> Head::read_logits(const Pass& pass, const Tensor& hidden) const {
  const Arena::Scope scope(pass.device.arena());
  std::vector<float> logits = pass.device.read(project(pass, hidden).output);
  if (cap_ > 0) std::ranges::transform(logits, logits.begin(), [&](float x) { return cap_ * std::tanh(x / cap_); });
  return logits;
}

Tensor Head::score_rows(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
                        const Tensor& log_probs) const {
  Device& device = pass.device;
  const int64_t count = targets.rows.columns;
  const Tensor chosen = device.arena().push(pass.dtype, count, hidden.columns);
  device.run(op::GatherRows{.source = hidden, .indices = targets.rows, .output = chosen});

  for (int64_t first = 0; first < count; first += chunk_rows) {
    const Arena::Scope chunk_scope(device.arena());
    const int64_t rows = std::min(chunk_rows, count - first);
    const auto part = [&](const Tensor& vector) { return vector ? vector.slice_columns(first, rows) : vector; };
    const op::Linear linear = project(pass, chosen.slice_rows(first, rows));
    device.run(op::CrossEntropy{.logits = linear.output,
                                .targets = targets.ids.slice_columns(first, rows),
                                .weights = part(targets.weights),
                                .log_probs = log_probs.slice_columns(first, rows),
                                .cap = cap_,
                                .sharpness = targets.sharpness,
                                .entropies = part(targets.entropies)});
    if (targets.weights) {
      for (const auto& [token, gradient, value] : matrix_.trained)
        device.run(op::WeightGradient{linear.output.slice_columns(token, gradient.rows), linear.input, gradient});
      device.run(op::LinearBackward{.forward = linear, .d_output = linear.output, .d_input = linear.input});
    }
  }
  return chosen;
}

void Head::score(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
                 const Tensor& log_probs) const {
  const Arena::Scope scope(pass.device.arena());
  const Tensor rows = score_rows(pass, hidden, targets, chunk_rows, log_probs);
  if (targets.weights)
    pass.device.run(op::GatherRows{.source = rows, .indices = targets.row_of_token, .output = hidden});
}

void Head::score_and_weigh(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
                           const Tensor& log_probs, const Weigher& weigh) const {
  Device& device = pass.device;
  // The head's own gradient sums over the rows, so the weights must come first, and the logits are made twice.
  if (!matrix_.trained.empty()) {
    Targets unweighted = targets;
    unweighted.weights = {};
    score(pass, hidden, unweighted, chunk_rows, log_probs);
    device.write(weigh(device.read(log_probs)), targets.weights);
    return score(pass, hidden, targets, chunk_rows, log_probs);
  }
  // A row's gradient is proportional to its weight, so that can wait until the row goes back to its place.
  const Arena::Scope scope(device.arena());
  const Tensor rows = score_rows(pass, hidden, targets, chunk_rows, log_probs);
  const std::vector<float> weights = weigh(device.read(log_probs));
  std::vector<float> by_token(hidden.rows);
  for (size_t i = 0; i < targets.rows_on_host.size(); ++i) by_token[targets.rows_on_host[i]] = weights.at(i);
  const Tensor scales = device.arena().push(DType::F32, 1, hidden.rows);
  device.write(by_token, scales);
  device.run(op::GatherRows{.source = rows, .indices = targets.row_of_token, .output = hidden, .scales = scales});
}

}  // namespace burnish
