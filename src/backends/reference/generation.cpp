#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "backends/reference/reference_ops.h"
#include "ops/quantized.h"

namespace burnish::reference {
namespace {

Row scores_of(const op::ChooseTokens& op, int64_t row, const op::Draw& draw) {
  Row scores = get(op.logits, row);
  for (double& score : scores) score = op.cap > 0 ? op.cap * std::tanh(score / op.cap) : score;
  const int32_t* text = op.texts.row<int32_t>(draw.text);
  if (draw.repetition_penalty == 1) return scores;
  for (const int32_t token : std::set(text, text + draw.length))
    scores[token] *= scores[token] < 0 ? draw.repetition_penalty : 1.0 / draw.repetition_penalty;
  return scores;
}

/// The lowest log-probability that `top_k`, `top_p` and `min_p` keep.
double lowest_kept(Row log_probs, const op::Draw& draw) {
  std::ranges::sort(log_probs, std::greater{});
  if (draw.top_k > 0 && draw.top_k < std::ssize(log_probs))
    std::erase_if(log_probs, [last = log_probs[draw.top_k - 1]](double one) { return one < last; });
  double total = 0;
  for (const double one : log_probs) total += std::exp(one);
  size_t last = 0;
  for (double sum = std::exp(log_probs[0]);
       last + 1 < log_probs.size() && (draw.top_p == 1 || sum < draw.top_p * total);)
    sum += std::exp(log_probs[++last]);
  return std::max(log_probs[last], log_probs[0] + std::log(double{draw.min_p}));
}

std::vector<Row> weight_of(const op::FusedLinear& op) {
  std::vector<Row> rows = rows_of(op.weight);
  for (const op::Decode& part : op.codes) {
    for (int64_t i = 0; i < part.output.rows; ++i) {
      Row& row = rows.emplace_back(op.inputs());
      for (int64_t j = 0; j < op.inputs(); ++j) row[j] = decoded_value(part, i * op.inputs() + j);
    }
  }
  return rows;
}

void add_adapter(Row& y, const op::Adapter& adapter, const Row& x) {
  Row hidden(adapter.rank());
  for (int64_t i = 0; i < adapter.rank(); ++i) hidden[i] = adapter.scale * dot(x, get(adapter.a, i));
  for (int64_t i = 0; i < adapter.outputs(); ++i) y[adapter.first_output + i] += dot(hidden, get(adapter.b, i));
}

}  // namespace

void run(const op::FusedLinear& op) {
  std::vector<float> normed(op.norm.input.size());
  op::AddNorm norm = op.norm;
  norm.output = {normed.data(), DType::F32, op.output.rows, op.inputs(), op.inputs()};
  run(norm);
  const std::vector<Row> weight = weight_of(op);
  for (int64_t token = 0; token < op.output.rows; ++token) {
    const Row x = get(norm.output, token);
    Row y = op.bias ? get(op.bias) : Row(op.outputs());
    for (size_t i = 0; i < y.size(); ++i) y[i] += dot(x, weight[i]);
    for (const op::Adapter& adapter : op.adapters) add_adapter(y, adapter, x);
    const int64_t half = op.gates ? op.output.columns : 0;
    for (int64_t i = 0; i < half; ++i) y[i] = activate(op.activation, y[i]).value * y[half + i];
    put(y, op.output, token);
  }
}

void run(const op::GatherTokens& op) {
  for (int64_t i = 0; i < op.tokens.columns; ++i)
    op.tokens.row<int32_t>()[i] = op.texts.row<int32_t>()[op.places.row<int32_t>()[i]];
}

void run(const op::AppendToCache& op) {
  const int64_t size = op.head_size;
  for (int64_t token = 0; token < op.key.rows; ++token) {
    const int32_t place = op.places.row<int32_t>()[token];
    for (int64_t head = 0; head < op.key.columns / size; ++head) {
      for (const bool is_value : {false, true}) {
        const int64_t column = op::page_column(head, is_value, size) + place % op::kPageTokens * size;
        put(get((is_value ? op.value : op.key).slice_columns(head * size, size), token),
            op.cache.slice_columns(column, size), place / op::kPageTokens);
      }
    }
  }
}

void run(const op::ChooseTokens& op) {
  for (int64_t row = 0; row < op.logits.rows; ++row) {
    const auto& draw = *static_cast<const op::Draw*>(op.draws.address(row));
    Row log_probs = scores_of(op, row, draw);
    const double largest = std::ranges::max(log_probs);
    double sum = 0;
    for (double& one : log_probs) sum += std::exp(one = (one - largest) * draw.sharpness());
    for (double& one : log_probs) one -= std::log(sum);

    Row raced = log_probs;
    if (!draw.is_greedy() && std::isfinite(sum)) {
      const double lowest = lowest_kept(log_probs, draw);
      for (int token = 0; token < std::ssize(raced); ++token)
        raced[token] = raced[token] < lowest ? -HUGE_VAL : raced[token] + draw.noise(token);
    }
    const auto token = static_cast<int32_t>(std::ranges::max_element(raced) - raced.begin());
    op.tokens.row<int32_t>()[row] = op.texts.row<int32_t>(draw.text)[draw.length] = token;
    op.log_probs.row<float>()[row] = static_cast<float>(log_probs[token]);
  }
}

}  // namespace burnish::reference
