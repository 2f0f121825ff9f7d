#include <algorithm>
#include <utility>

#include "backends/reference/reference_ops.h"
#include "ops/dropout.h"

namespace burnish::reference {
namespace {

/// row * M
Row masked(Row row, const op::Dropout& dropout, const op::Adapter& adapter, int64_t token) {
  if (dropout.probability == 0) return row;
  const DropoutMask mask(dropout.token_keys.row<int32_t>()[token], adapter.dropout_key, dropout.probability);
  for (uint32_t i = 0; i < row.size(); ++i) row[i] = mask.keeps(i) ? row[i] : 0;
  return row;
}

/// sum += factor * row matrixᵀ
void add_times_transposed(Row& sum, double factor, const Row& row, const std::vector<Row>& matrix) {
  for (size_t i = 0; i < matrix.size(); ++i) sum[i] += factor * dot(row, matrix[i]);
}

/// factor * row matrix
Row scaled_product(double factor, const Row& row, const std::vector<Row>& matrix) {
  Row product(matrix.front().size());
  for (size_t i = 0; i < matrix.size(); ++i) add_to(product, factor * row[i], matrix[i]);
  return product;
}

/// gradient += leftᵀ right, for the rows and columns that the gradient has.
void add_gradient(const Tensor& gradient, const std::vector<Row>& left, const std::vector<Row>& right) {
  for (int64_t i = 0; i < gradient.rows; ++i) {
    Row sum = get(gradient, i);
    for (size_t token = 0; token < left.size(); ++token) add_to(sum, left[token][i], right[token]);
    put(sum, gradient, i);
  }
}

Tensor ranks_of(const op::Adapter& adapter, const Tensor& matrix) {
  return matrix.slice_columns(adapter.first_rank, adapter.padded_rank());
}

/// Does one adapter's part of LinearBackward, and adds its share to the rows of `d_input`.
void adapter_backward(const op::LinearBackward& op, const op::Adapter& adapter, std::vector<Row>& d_input) {
  const op::Linear& forward = op.forward;
  const auto a = rows_of(forward.low_rank.a.slice_rows(adapter.first_rank, adapter.padded_rank()));
  const auto b = rows_of(ranks_of(adapter, forward.low_rank.b).slice_rows(adapter.first_output, adapter.outputs()));
  const auto d_output = rows_of(op.d_output.slice_columns(adapter.first_output, adapter.outputs()));
  const Tensor d_hidden = ranks_of(adapter, op.d_hidden);
  std::vector<Row> input = rows_of(forward.input);
  for (int64_t token = 0; token < d_hidden.rows; ++token) {
    if (!op.has_d_hidden)
      put(scaled_product(adapter.scale / (1.0 - forward.dropout.probability), d_output[token], b), d_hidden, token);
    add_to(d_input[token], 1, masked(scaled_product(1, get(d_hidden, token), a), forward.dropout, adapter, token));
    input[token] = masked(input[token], forward.dropout, adapter, token);
  }
  if (!op.leaves_d_a) add_gradient(adapter.d_a, rows_of(d_hidden), input);
  if (!op.has_d_hidden) add_gradient(adapter.d_b, d_output, rows_of(ranks_of(adapter, forward.hidden)));
}

/// output = scale * input matrixᵀ, with zeros in any further columns. The matrix is rounded to the input's type.
void project(const Tensor& input, std::vector<Row> matrix, double scale, const Tensor& output) {
  std::vector<float> stored(input.columns);
  const Tensor rounded{stored.data(), input.dtype, 1, input.columns, input.columns};
  for (Row& row : matrix) {
    put(row, rounded);
    row = get(rounded);
  }
  for (int64_t token = 0; token < input.rows; ++token) {
    Row sums(output.columns);
    add_times_transposed(sums, scale, get(input, token), matrix);
    put(sums, output, token);
  }
}

}  // namespace

void run_adapters(const op::Glu& op) {
  const auto& [adapter, hidden, d_hidden] = op.down;
  project(op.output, rows_of(adapter.a), adapter.scale, hidden);
}

void run_adapters(const op::GluBackward& op, const std::vector<Row>& output) {
  for (const auto& [side, d_output] : {std::pair{op.gate, op.d_gate}, std::pair{op.up, op.d_up}}) {
    project(d_output, rows_of(side.adapter.b, true), side.adapter.scale, side.d_hidden);
    add_gradient(side.adapter.d_b, rows_of(d_output), rows_of(side.hidden));
  }
  add_gradient(op.down.adapter.d_a, rows_of(op.down.d_hidden), output);
}

void run(const op::StageAdapters& op) {
  const auto& [adapters, a, b] = op.low_rank;
  for (int64_t i = 0; i < a.rows; ++i) put(Row(a.columns), a, i);
  for (int64_t i = 0; i < b.rows; ++i) put(Row(b.columns), b, i);
  for (const op::Adapter& adapter : adapters) {
    for (int64_t i = 0; i < adapter.rank(); ++i) put(get(adapter.a, i), a, adapter.first_rank + i);
    for (int64_t i = 0; i < adapter.outputs(); ++i) {
      put(get(adapter.b, i), b.slice_columns(adapter.first_rank, adapter.rank()), adapter.first_output + i);
    }
  }
}

void run(const op::Linear& op) {
  if (op.stages) run(op::StageAdapters{op.low_rank});
  for (const op::Adapter& adapter : op.low_rank.adapters) {
    const auto a = rows_of(op.low_rank.a.slice_rows(adapter.first_rank, adapter.padded_rank()));
    for (int64_t token = 0; token < op.input.rows && !op.has_hidden; ++token) {
      Row hidden(a.size());
      const Row input = masked(get(op.input, token), op.dropout, adapter, token);
      add_times_transposed(hidden, adapter.scale / (1.0 - op.dropout.probability), input, a);
      put(hidden, ranks_of(adapter, op.hidden), token);
    }
  }
  if (!op.output) return;
  const auto weight = rows_of(op.weight);
  const auto b = rows_of(op.low_rank.b);
  for (int64_t token = 0; token < op.input.rows; ++token) {
    Row output = op.bias ? get(op.bias) : Row(op.output.columns);
    add_times_transposed(output, 1, get(op.input, token), weight);
    if (op.hidden) add_times_transposed(output, 1, get(op.hidden, token), b);
    put(output, op.output, token);
  }
  if (op.glu.output) run(op.whole_glu());
}

void run(const op::LinearBackward& op) {
  if (op.forward.stages) run(op::StageAdapters{op.forward.low_rank});
  const auto weight = rows_of(op.forward.weight);
  std::vector<Row> d_input = rows_of(op.d_output);
  for (Row& row : d_input) row = weight.empty() ? Row(op.forward.input.columns) : scaled_product(1, row, weight);
  for (const op::Adapter& adapter : op.forward.low_rank.adapters) adapter_backward(op, adapter, d_input);
  for (int64_t token = 0; token < op.d_input.rows; ++token) put(d_input[token], op.d_input, token);
}

}  // namespace burnish::reference
