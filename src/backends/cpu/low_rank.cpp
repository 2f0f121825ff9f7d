#include "backends/cpu/low_rank.h"

#include <algorithm>
#include <array>

#include "backends/cpu/dropout.h"
#include "backends/cpu/product.h"
#include "core/arithmetic.h"

namespace burnish::cpu {
namespace {

static_assert(op::kRankMultiple % kSmallColumns == 0);

/// The size of a block of activations. Both are multiples of the six rows that multiply_small works on.
constexpr int64_t kBlockTokens = 48;
constexpr int64_t kBlockColumns = 192;

/// The part of `matrix` in the block that starts at (token, column), if there is any.
Tensor block_of(const Tensor& matrix, int64_t token, int64_t column) {
  if (token >= matrix.rows || column >= matrix.columns) return {};
  return matrix.slice_rows(token, std::min(kBlockTokens, matrix.rows - token))
      .slice_columns(column, std::min(kBlockColumns, matrix.columns - column));
}

Tensor ranks_of(const op::Adapter& adapter, const Tensor& matrix) {
  return matrix.slice_columns(adapter.first_rank, adapter.padded_rank());
}

Tensor outputs_of(const op::Adapter& adapter, const Tensor& matrix) {
  return matrix.slice_columns(adapter.first_output, adapter.outputs());
}

float factor_of(const op::Adapter& adapter, const op::Dropout& dropout) {
  return adapter.scale / (1 - dropout.probability);
}

/// Activations as one adapter sees them.
struct Masked {
  Tensor values;
  op::Dropout dropout;
  uint32_t key = 0;

  /// A block of them, which is in `scratch` if there is dropout.
  Tensor block(int64_t token, int64_t column, Scratch scratch) const {
    const Tensor plain = block_of(values, token, column);
    if (dropout.probability == 0) return plain;
    const Tensor kept = scratch.take_filled(plain.rows, plain.columns);
    add_kept({dropout, key, token, column}, plain, kept);
    return kept;
  }
};

/// result = activations thin, for the block of tokens that starts at `token`.
void project(const Masked& activations, const Tensor& thin, const Tensor& result, int64_t token, Scratch scratch) {
  for (int64_t column = 0; column < thin.rows; column += kBlockColumns) {
    const Tensor block = activations.block(token, column, scratch);
    multiply_small(
        {{block}, {thin.slice_rows(column, block.columns)}, result.slice_rows(token, block.rows), column > 0},
        block_of(activations.values, token, column + kBlockColumns));
  }
}

/// Returns activationsᵀ thin, for the block of columns that starts at `column`.
Tensor correlate(const Masked& activations, const Tensor& thin, int64_t column, Scratch scratch) {
  const Tensor sum = scratch.take_filled(block_of(activations.values, 0, column).columns, thin.columns);
  for (int64_t token = 0; token < thin.rows; token += kBlockTokens) {
    const Tensor block = activations.block(token, column, scratch);
    multiply_small({transpose(block), {thin.slice_rows(token, block.rows)}, sum, true},
                   block_of(activations.values, token + kBlockTokens, column));
  }
  return sum;
}

void add_to(const Tensor& gradient, const Factor& addend) {
  for (int64_t row = 0; row < gradient.rows; ++row) {
    for (int64_t i = 0; i < gradient.columns; ++i) gradient.row<float>(row)[i] += *addend.at(row, i);
  }
}

/// Calls `visit` with the first token of each block, and the thread's share of `scratch`.
void for_token_blocks(const Team& team, int64_t tokens, const Scratch& scratch,
                      const std::function<void(int64_t, Scratch)>& visit) {
  team.for_each(ceil_div(tokens, kBlockTokens),
                [&](int64_t block, int thread) { visit(block * kBlockTokens, scratch.share(thread, team.size())); });
}

}  // namespace

int64_t low_rank_floats(const op::Linear& op, const Team& team) {
  if (op.low_rank.adapters.empty()) return 0;
  const int64_t ranks = op.low_rank.a.rows;
  const int64_t shared = ranks * std::max({op.weight.rows, op.weight.columns + kSmallColumns, 2 * op.input.rows});
  return shared + team.size() * kBlockColumns * (kBlockTokens + ranks);
}

void compute_hidden(const op::Linear& op, const Resources& resources) {
  const std::span<const op::Adapter> adapters = op.low_rank.adapters;
  Scratch scratch = resources.scratch;
  std::array<Tensor, op::kMaxAdapters> a;
  for (size_t i = 0; i < adapters.size(); ++i) {
    a[i] = scratch.take(op.input.columns, adapters[i].padded_rank());
    copy(transpose(op.low_rank.a.slice_rows(adapters[i].first_rank, a[i].columns)), a[i],
         factor_of(adapters[i], op.dropout));
  }
  for_token_blocks(resources.team, op.input.rows, scratch, [&](int64_t token, Scratch own) {
    for (size_t i = 0; i < adapters.size(); ++i) {
      project({op.input, op.dropout, adapters[i].dropout_key}, a[i], ranks_of(adapters[i], op.hidden), token, own);
    }
  });
}

void compute_d_hidden(const op::LinearBackward& op, const Resources& resources) {
  const std::span<const op::Adapter> adapters = op.forward.low_rank.adapters;
  Scratch scratch = resources.scratch;
  std::array<Tensor, op::kMaxAdapters> b;
  for (size_t i = 0; i < adapters.size(); ++i) {
    const op::Adapter& adapter = adapters[i];
    b[i] = scratch.take(adapter.outputs(), adapter.padded_rank());
    copy({ranks_of(adapter, op.forward.low_rank.b).slice_rows(adapter.first_output, adapter.outputs())}, b[i],
         factor_of(adapter, op.forward.dropout));
  }
  for_token_blocks(resources.team, op.d_output.rows, scratch, [&](int64_t token, Scratch own) {
    for (size_t i = 0; i < adapters.size(); ++i) {
      project({outputs_of(adapters[i], op.d_output)}, b[i], ranks_of(adapters[i], op.d_hidden), token, own);
    }
  });
}

void add_adapter_gradients(const op::LinearBackward& op, const Resources& resources) {
  const op::Linear& forward = op.forward;
  for (const op::Adapter& adapter : forward.low_rank.adapters) {
    // Rows that lie far apart would crowd into a few sets of the cache.
    Scratch scratch = resources.scratch;
    const Tensor hidden = scratch.take(forward.input.rows, adapter.padded_rank());
    const Tensor d_hidden = scratch.take(hidden.rows, hidden.columns);
    copy({ranks_of(adapter, forward.hidden)}, hidden);
    copy({ranks_of(adapter, op.d_hidden)}, d_hidden);

    const int64_t input_blocks = ceil_div(forward.input.columns, kBlockColumns);
    resources.team.for_each(input_blocks + ceil_div(adapter.outputs(), kBlockColumns), [&](int64_t task, int thread) {
      const Scratch own = scratch.share(thread, resources.team.size());
      if (task < input_blocks) {
        const int64_t column = task * kBlockColumns;
        const Tensor sum = correlate({forward.input, forward.dropout, adapter.dropout_key}, d_hidden, column, own);
        add_to(adapter.d_a.slice_columns(column, sum.rows), transpose(sum));
      } else {
        const int64_t column = (task - input_blocks) * kBlockColumns;
        const Tensor sum = correlate({outputs_of(adapter, op.d_output)}, hidden, column, own);
        add_to(adapter.d_b.slice_rows(column, sum.rows), {sum});
      }
    });
  }
}

void add_masked_d_input(const op::LinearBackward& op, const Resources& resources) {
  const op::LowRank& low_rank = op.forward.low_rank;
  Scratch scratch = resources.scratch;
  const Tensor a = scratch.take_filled(low_rank.a.rows, round_up(low_rank.a.columns, kSmallColumns));
  copy({low_rank.a}, a);
  for_token_blocks(resources.team, op.d_input.rows, scratch, [&](int64_t token, Scratch own) {
    for (int64_t column = 0; column < op.d_input.columns; column += kBlockColumns) {
      const Tensor d_input = block_of(op.d_input, token, column);
      const Tensor term = Scratch(own).take(d_input.rows, round_up(d_input.columns, kSmallColumns));
      for (const op::Adapter& adapter : low_rank.adapters) {
        multiply_small({{ranks_of(adapter, op.d_hidden).slice_rows(token, term.rows)},
                        {a.slice_rows(adapter.first_rank, adapter.padded_rank()).slice_columns(column, term.columns)},
                        term});
        add_kept({op.forward.dropout, adapter.dropout_key, token, column}, term, d_input);
      }
    }
  });
}

void run(const op::StageAdapters& op, const Resources& /*resources*/) {
  const auto& [adapters, a, b] = op.low_rank;
  for (const Tensor& matrix : {a, b}) {
    for (int64_t row = 0; row < matrix.rows; ++row) std::fill_n(matrix.row<float>(row), matrix.columns, 0.0F);
  }
  for (const op::Adapter& adapter : adapters) {
    copy({adapter.a}, a.slice_rows(adapter.first_rank, adapter.rank()));
    copy({adapter.b}, ranks_of(adapter, b).slice_rows(adapter.first_output, adapter.outputs()));
  }
}

}  // namespace burnish::cpu
