#include <algorithm>
#include <cmath>

#include "backends/reference/reference_ops.h"

namespace burnish::reference {
namespace {

/// The rows of one head.
std::vector<Row> head_of(const Tensor& tensor, int64_t head, int64_t size) {
  std::vector<Row> rows(tensor.rows);
  for (int64_t token = 0; token < tensor.rows; ++token)
    rows[token] = get(tensor.slice_columns(head * size, size), token);
  return rows;
}

void put_head(const std::vector<Row>& rows, const Tensor& tensor, int64_t head, int64_t size) {
  for (int64_t token = 0; token < tensor.rows; ++token)
    put(rows[token], tensor.slice_columns(head * size, size), token);
}

/// How many later tokens this one sees.
int64_t ahead_of(const Tensor& ahead, int64_t token) { return ahead ? ahead.row<int32_t>()[token] : 0; }

/// The first token whose key this token's query sees.
int64_t first_visible(const op::Attention& op, int64_t token) {
  const int32_t* offsets = op.offsets.row<int32_t>();
  const int64_t sample_start = *(std::upper_bound(offsets, offsets + op.offsets.columns, token) - 1);
  return std::max(sample_start, token - op.window + 1);
}

struct Attended {
  Row output;
  double log_sum_exp = 0;
};

/// One query of one head, which sees the keys from `first` to `last`.
Attended attend(const auto& op, int64_t head, const Row& query, const std::vector<Row>& key,
                const std::vector<Row>& value, int64_t first, int64_t last) {
  Row scores;
  for (int64_t j = first; j <= last; ++j) scores.push_back(op.scale * dot(query, key[j]));
  if (op.sinks) scores.push_back(get(op.sinks)[head]);
  const double largest = std::ranges::max(scores);
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - largest);
  Row output(query.size());
  for (int64_t j = first; j <= last; ++j) add_to(output, std::exp(scores[j - first] - largest) / sum, value[j]);
  return {output, largest + std::log(sum)};
}

void add_sink_gradient(const op::AttentionBackward& op, int64_t head, const std::vector<Row>& output,
                       const std::vector<Row>& d_output) {
  const Row log_sum_exp = get(op.forward.log_sum_exp, head);
  double sum = 0;
  for (size_t i = 0; i < output.size(); ++i)
    sum += std::exp(op.forward.sinks.row<float>()[head] - log_sum_exp[i]) * dot(d_output[i], output[i]);
  op.d_sinks.row<float>()[head] -= static_cast<float>(sum);
}

}  // namespace

void run(const op::Attention& op) {
  const int64_t group = op.query_heads() / op.key_heads();
  for (int64_t head = 0; head < op.query_heads(); ++head) {
    const auto query = head_of(op.query, head, op.head_size);
    const auto key = head_of(op.key, head / group, op.head_size);
    const auto value = head_of(op.value, head / group, op.head_size);
    for (int64_t i = 0; i < op.query.rows; ++i) {
      const auto [output, log_sum_exp] =
          attend(op, head, query[i], key, value, first_visible(op, i), i + ahead_of(op.ahead, i));
      put(output, op.output.slice_columns(head * op.head_size, op.head_size), i);
      op.log_sum_exp.row<float>(head)[i] = static_cast<float>(log_sum_exp);
    }
  }
}

void run(const op::PagedAttention& op) {
  const int64_t size = op.head_size;
  const int32_t* offsets = op.table.offsets.row<int32_t>();
  for (int64_t sample = 0; sample < op.samples(); ++sample) {
    const int32_t* pages = op.table.pages.row<int32_t>() + op.table.starts.row<int32_t>()[sample];
    const int64_t earlier = op.table.earlier.row<int32_t>()[sample];
    const int64_t added = offsets[sample + 1] - offsets[sample];
    for (int64_t head = 0; head < op.query_heads(); ++head) {
      const auto cached = [&](bool of_values) {
        std::vector<Row> rows;
        for (int64_t i = 0; i < earlier + added; ++i) {
          const int64_t column = op::page_column(head / op.group(), of_values, size) + i % op::kPageTokens * size;
          rows.push_back(get(op.cache.slice_columns(column, size), pages[i / op::kPageTokens]));
        }
        return rows;
      };
      const auto key = cached(false);
      const auto value = cached(true);
      std::vector<Row> rows = head_of(op.query.slice_rows(offsets[sample], added), head, size);
      for (int64_t i = 0; i < added; ++i) {
        const int64_t first = std::max<int64_t>(0, earlier + i - op.window + 1);
        const int64_t last = earlier + i + ahead_of(op.ahead, offsets[sample] + i);
        rows[i] = attend(op, head, rows[i], key, value, first, last).output;
      }
      put_head(rows, op.output.slice_rows(offsets[sample], added), head, size);
    }
  }
}

void run(const op::AttentionBackward& op) {
  const op::Attention& forward = op.forward;
  const int64_t size = forward.head_size;
  const int64_t group = forward.query_heads() / forward.key_heads();
  const std::vector<Row> zeros(forward.query.rows, Row(size));
  for (int64_t key_head = 0; key_head < forward.key_heads(); ++key_head) {
    const auto key = head_of(forward.key, key_head, size);
    const auto value = head_of(forward.value, key_head, size);
    auto d_key = zeros;
    auto d_value = zeros;
    for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      const auto query = head_of(forward.query, head, size);
      const auto output = head_of(forward.output, head, size);
      const auto d_output = head_of(op.d_output, head, size);
      auto d_query = zeros;
      for (int64_t i = 0; i < forward.query.rows; ++i) {
        const double expected = dot(d_output[i], output[i]);
        for (int64_t j = first_visible(forward, i); j <= i + ahead_of(forward.ahead, i); ++j) {
          const double p = std::exp(forward.scale * dot(query[i], key[j]) - forward.log_sum_exp.row<float>(head)[i]);
          const double d_score = forward.scale * p * (dot(d_output[i], value[j]) - expected);
          add_to(d_query[i], d_score, key[j]);
          add_to(d_key[j], d_score, query[i]);
          add_to(d_value[j], p, d_output[i]);
        }
      }
      put_head(d_query, op.d_query, head, size);
      if (op.d_sinks) add_sink_gradient(op, head, output, d_output);
    }
    put_head(d_key, op.d_key, key_head, size);
    put_head(d_value, op.d_value, key_head, size);
  }
  if (op.rope.input) run(op::RopeBackward{op.rope, op.d_query});
}

}  // namespace burnish::reference
