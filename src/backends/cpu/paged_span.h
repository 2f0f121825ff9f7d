#pragma once

#include <limits>

#include "backends/cpu/attention_tiles.h"
#include "core/arithmetic.h"

namespace burnish::cpu {

using op::kPageTokens;

/// Some tokens of one sample, with the query heads that share one key head. The queries are numbered by token, and
/// within a token by head.
struct PagedSpan {
  const op::PagedAttention& op;
  const int32_t* pages;
  int64_t key_head;
  int64_t first_row;  ///< In the batch.
  Tokens positions;
  int64_t group = op.group();

  int64_t queries() const { return positions.count() * group; }
  int64_t head_of(int64_t query) const { return key_head * group + query % group; }
  float* row_in(const Tensor& tensor, int64_t query) const {
    return tensor.row<float>(first_row + query / group) + head_of(query) * op.head_size;
  }
  float sink_of(int64_t query) const {
    return op.sinks ? op.sinks.row<float>()[head_of(query)] : std::numeric_limits<float>::lowest();
  }
  Tokens keys_of(int64_t query) const {
    const int64_t position = positions.first + query / group;
    return {std::max<int64_t>(0, position - op.window + 1),
            position + 1 + ahead_of(op.ahead, first_row + query / group)};
  }

  /// Calls visit(keys, context) for the part of each page that any query sees.
  template <typename Visit>
  void for_each_page(Visit visit) const {
    const int64_t end = keys_of(queries() - 1).end;
    for (Tokens keys{.end = keys_of(0).first}; keys.end < end;) {
      keys = {keys.end, std::min(round_up(keys.end + 1, kPageTokens), end)};
      const auto rows = [&](bool of_values) {
        const int64_t column =
            op::page_column(key_head, of_values, op.head_size) + keys.first % kPageTokens * op.head_size;
        return Tensor{op.cache.address(pages[keys.first / kPageTokens], column), DType::F32, keys.count(), op.head_size,
                      op.head_size};
      };
      visit(keys, Context{rows(false), rows(true)});
    }
  }
};

}  // namespace burnish::cpu
