#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>

#include "backends/reference/reference_ops.h"
#include "core/random.h"
#include "ops/quantized.h"

namespace burnish::reference {

Activated activate(op::Activation activation, double x) {
  const double sigmoid = 1 / (1 + std::exp(-x));
  if (activation == op::Activation::Sigmoid) return {sigmoid, sigmoid * (1 - sigmoid)};
  if (activation == op::Activation::Silu) return {x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))};
  const double c = std::sqrt(2 / std::numbers::pi);
  const double t = std::tanh(c * (x + 0.044715 * x * x * x));
  return {x / 2 * (1 + t), (1 + t) / 2 + x / 2 * (1 - t * t) * c * (1 + 3 * 0.044715 * x * x)};
}

void run(const op::Zero& op) {
  for (int64_t i = 0; i < op.target.rows; ++i)
    std::fill_n(static_cast<std::byte*>(op.target.address(i)), op.target.slice_rows(i, 1).bytes(), std::byte{0});
}

void run(const op::Copy& op) {
  for (int64_t i = 0; i < op.source.rows; ++i) put(get(op.source, i), op.target, i);
}

void run(const op::Add& op) {
  for (int64_t i = 0; i < op.source.rows; ++i) {
    Row sum = get(op.target, i);
    add_to(sum, 1, get(op.source, i));
    put(sum, op.target, i);
  }
}

void run(const op::Rearrange& op) {
  const int32_t* starts = op.starts.row<int32_t>();
  for (int64_t row = 0; row < op.input.rows; ++row) {
    const Row input = get(op.input, row);
    Row output(op.output.columns);
    for (size_t j = 0; j < output.size(); ++j) {
      for (int32_t i = starts[j]; i < starts[j + 1]; ++i) output[j] += input[op.sources.row<int32_t>()[i]];
    }
    put(output, op.output, row);
  }
}

void run(const op::Decode& op) {
  Row row(op.output.columns);
  for (int64_t i = 0; i < op.output.rows; ++i) {
    for (int64_t j = 0; j < op.output.columns; ++j) row[j] = decoded_value(op, i * op.output.columns + j);
    put(row, op.output, i);
  }
}

void run(const op::FillRandom& op) {
  Row row(op.target.columns);
  for (int64_t i = 0; i < op.target.rows; ++i) {
    for (size_t j = 0; j < row.size(); ++j) row[j] = op.mean + op.deviation * random_bell(op.key, i * row.size() + j);
    put(row, op.target, i);
  }
}

void run(const op::GatherRows& op) {
  for (int64_t i = 0; i < op.output.rows; ++i) {
    Row row(op.output.columns);
    const double scale = op.scale * (op.scales ? double{op.scales.row<float>()[i]} : 1);
    const auto start = [&](int64_t of) { return op.starts ? op.starts.row<int32_t>()[of] : of; };
    for (int64_t j = start(i); j < start(i + 1); ++j) {
      if (const int32_t index = op.indices.row<int32_t>()[j]; index >= 0) add_to(row, scale, get(op.source, index));
    }
    put(row, op.output, i);
  }
}

void run(const op::Glu& op) {
  for (int64_t i = 0; i < op.gate.rows; ++i) {
    const Row gate = get(op.gate, i);
    Row output = get(op.up, i);
    for (size_t j = 0; j < gate.size(); ++j) output[j] *= activate(op.activation, gate[j]).value;
    put(output, op.output, i);
    if (op.encoded.codes) put_bytes(get(op.output, i), op.encoded, i);
  }
  if (op.down.hidden) run_adapters(op);
}

void run(const op::GluBackward& op) {
  std::vector<Row> output = rows_of(op.forward.up);
  for (int64_t i = 0; i < op.d_output.rows; ++i) {
    const Row gate = get(op.forward.gate, i);
    const Row up = get(op.forward.up, i);
    Row d_gate = get(op.d_output, i);
    Row d_up = d_gate;
    for (size_t j = 0; j < gate.size(); ++j) {
      const Activated activated = activate(op.forward.activation, gate[j]);
      d_gate[j] *= up[j] * activated.slope;
      d_up[j] *= activated.value;
      output[i][j] *= activated.value;
    }
    put(d_gate, op.d_gate, i);
    put(d_up, op.d_up, i);
    if (!op.encoded.codes) continue;
    Row both = get(op.d_gate, i);
    std::ranges::copy(get(op.d_up, i), std::back_inserter(both));
    put_bytes(both, op.encoded, i);
  }
  if (op.down.d_hidden) run_adapters(op, output);
}

void run(const op::CrossEntropy& op) {
  for (int64_t i = 0; i < op.logits.rows; ++i) {
    Row row = get(op.logits, i);
    for (double& logit : row) logit = op.cap > 0 ? op.cap * std::tanh(logit / op.cap) : logit;
    const int32_t target = op.targets.row<int32_t>()[i];
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (const double logit : row) sum += std::exp(op.sharpness * (logit - largest));
    const auto log_prob = [&, log_sum = std::log(sum)](double logit) {
      return op.sharpness * (logit - largest) - log_sum;
    };
    op.log_probs.row<float>()[i] = static_cast<float>(log_prob(row[target]));
    if (op.entropies) {
      double entropy = 0;
      for (const double logit : row) entropy -= std::exp(log_prob(logit)) * log_prob(logit);
      op.entropies.row<float>()[i] = static_cast<float>(entropy);
    }
    if (!op.weights) continue;
    for (int64_t j = 0; j < op.logits.columns; ++j) {
      const double slope = op.sharpness * (op.cap > 0 ? 1 - std::pow(row[j] / op.cap, 2) : 1);
      row[j] = op.weights.row<float>()[i] * slope * (std::exp(log_prob(row[j])) - (j == target ? 1 : 0));
    }
    put(row, op.logits, i);
  }
}

void run(const op::Sum& op) {
  Row total = get(op.total);
  for (int64_t i = 0; i < op.input.rows; ++i) {
    for (const double value : get(op.input, i)) total[0] += op.squares ? value * value : value;
  }
  put(total, op.total);
}

}  // namespace burnish::reference
