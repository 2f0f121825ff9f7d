// The kernel of op::StageAdapters, which others may run in some of their own blocks.
#pragma once

#include <algorithm>

#include "backends/gpu/vocabulary.h"
#include "ops/linear_ops.h"

namespace burnish::gpu {

/// One thread for each chunk of `a`, and then of `b`.
template <typename T>
struct StageKernel {
  static constexpr int kMaxThreads = 256;
  Tensor a;
  Tensor b;
  op::Adapter adapters[op::kMaxAdapters];  ///< Unused ones have no ranks.

  static StageKernel of(const op::LowRank& low_rank) {
    StageKernel kernel{low_rank.a, low_rank.b};
    std::ranges::copy(low_rank.adapters, kernel.adapters);
    return kernel;
  }

  int64_t threads() const { return (a.size() + b.size()) / kChunk; }

  BURNISH_DEVICE void operator()() const { write_chunk(global_thread_index()); }

  BURNISH_DEVICE void write_chunk(int64_t thread) const {
    const auto index = static_cast<uint32_t>(thread * kChunk);
    const auto a_size = static_cast<uint32_t>(a.rows * a.columns);
    const bool in_a = index < a_size;
    const auto columns = static_cast<uint32_t>(in_a ? a.columns : b.columns);
    const int64_t row = (in_a ? index : index - a_size) / columns;
    const int64_t column = (in_a ? index : index - a_size) % columns;
    if (!in_a && row >= b.rows) return;

    Chunk chunk{};
    BURNISH_UNROLL
    for (const op::Adapter& adapter : adapters) {
      const int64_t rank = (in_a ? row : column) - adapter.first_rank;
      const int64_t output = row - adapter.first_output;
      if (rank < 0 || rank >= adapter.a.rows || (!in_a && (output < 0 || output >= adapter.b.rows))) continue;
      const float* from = in_a ? at<float>(adapter.a, rank, column) : at<float>(adapter.b, output, rank);
      BURNISH_UNROLL
      for (int i = 0; i < kChunk; ++i) chunk[i] = in_a || rank + i < adapter.a.rows ? from[i] : 0;
    }
    store_chunk(chunk, in_a ? at<T>(a, row, column) : at<T>(b, row, column));
  }
};

}  // namespace burnish::gpu
