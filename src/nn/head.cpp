#include "nn/head.h"

#include <algorithm>
#include <optional>

#include "nn/frozen_matrix.h"

namespace burnish {
namespace {

/// The weight stays in bf16, for evaluation and the embedding, so each pass encodes it. Fewer rows do not repay that.
constexpr int64_t kLeastFp8Rows = 2048;

/// The head's two products in FP8. With several chunks to come, it pushes the weight's codes for all of them.
class Fp8Head {
 public:
  Fp8Head(Device& device, const Tensor& weight, bool is_reused) : device_(device), weight_(weight) {
    if (!is_reused) return;
    rows_ = encode_fp8(device, weight);
    columns_ = encode_fp8(device, weight, true);
  }

  void forward(const op::Linear& linear) const { multiply(linear.input, rows_, false, linear.output); }
  /// From the gradient that has taken the output's place, to the input's place.
  void backward(const op::Linear& linear) const { multiply(linear.output, columns_, true, linear.input); }

 private:
  void multiply(const Tensor& left, const op::Fp8Rows& kept, bool transpose, const Tensor& output) const {
    const Arena::Scope scope(device_.arena());
    device_.run(op::Fp8Product{.left = encode_fp8(device_, left),
                               .right = kept.codes ? kept : encode_fp8(device_, weight_, transpose),
                               .output = output});
  }

  Device& device_;
  Tensor weight_;
  op::Fp8Rows rows_;
  op::Fp8Rows columns_;
};

}  // namespace

op::Linear Head::projection(const Pass& pass, const Tensor& hidden) const {
  pass.device.place = {"head"};
  return {.input = hidden,
          .weight = matrix_.weight,
          .output = pass.device.arena().push(pass.dtype, hidden.rows, matrix_.weight.rows)};
}

Tensor Head::logits(const Pass& pass, const Tensor& hidden) const {
  const op::Linear linear = projection(pass, hidden);
  pass.device.run(linear);
  return linear.output;
}

Tensor Head::score_rows(const Pass& pass, const Tensor& hidden, const Targets& targets, int64_t chunk_rows,
                        const Tensor& log_probs) const {
  Device& device = pass.device;
  const int64_t count = targets.rows.columns;
  const Tensor chosen = device.arena().push(pass.dtype, count, hidden.columns);
  device.run(op::GatherRows{.source = hidden, .indices = targets.rows, .output = chosen});
  const Arena::Scope codes_scope(device.arena());
  std::optional<Fp8Head> fp8;
  if (targets.allows_fp8 && std::min(chunk_rows, count) >= kLeastFp8Rows && matrix_.weight.rows % op::kFp8Multiple == 0)
    fp8.emplace(device, matrix_.weight, count > chunk_rows);

  for (int64_t first = 0; first < count; first += chunk_rows) {
    const Arena::Scope chunk_scope(device.arena());
    const int64_t rows = std::min(chunk_rows, count - first);
    const op::Linear linear = projection(pass, chosen.slice_rows(first, rows));
    fp8 ? fp8->forward(linear) : device.run(linear);
    device.run(op::CrossEntropy{.logits = linear.output,
                                .targets = targets.ids.slice_columns(first, rows),
                                .weights = targets.weights ? targets.weights.slice_columns(first, rows) : Tensor{},
                                .log_probs = log_probs.slice_columns(first, rows)});
    if (targets.weights) {
      for (const auto& [token, gradient, value] : matrix_.trained)
        device.run(op::WeightGradient{linear.output.slice_columns(token, gradient.rows), linear.input, gradient});
      fp8 ? fp8->backward(linear)
          : device.run(op::LinearBackward{.forward = linear, .d_output = linear.output, .d_input = linear.input});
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
    score(pass, hidden, {.rows = targets.rows, .ids = targets.ids}, chunk_rows, log_probs);
    std::vector<float> weights;
    for (const WeightedTokens& run : weigh(device.read(log_probs)))
      weights.insert(weights.end(), run.targets, run.weight);
    device.write(weights, targets.weights);
    return score(pass, hidden, targets, chunk_rows, log_probs);
  }
  // A row's gradient is proportional to its weight, so that can wait until the row goes back to its place.
  const Arena::Scope scope(device.arena());
  const Tensor rows = score_rows(pass, hidden, targets, chunk_rows, log_probs);
  int64_t first = 0;
  for (const WeightedTokens& run : weigh(device.read(log_probs))) {
    device.run(op::GatherRows{.source = rows,
                              .indices = targets.row_of_token.slice_columns(first, run.tokens),
                              .scale = run.weight,
                              .output = hidden.slice_rows(first, run.tokens)});
    first += run.tokens;
  }
}

}  // namespace burnish
