// d_input = the sum over adapters of (d_hidden a) * M. Each adapter has its own mask, so with dropout these terms
// cannot join the frozen weight's product.
#include "backends/gpu/low_rank.h"
#include "backends/gpu/masking.h"

namespace burnish::gpu {
namespace {

struct MaskedInputKernel {
  static constexpr int kWaves = 4;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kTokens = kWaves * kTile;
  static constexpr int kColumns = 128;
  static constexpr int kRanks = 64;
  using Term = SharedMatrix<kTokens, kColumns>;

  struct Shared {
    SharedMatrix<kTokens, kRanks> d_hidden;
    SharedMatrix<kRanks, kColumns> a;
    Term term;
  };
  struct Operands {
    Tensor d_hidden;
    Tensor a;
    uint32_t dropout_key;
  };

  op::Dropout dropout;
  Tensor d_input;
  Operands shares[op::kMaxAdapters];
  int share_count;

  /// Leaves one adapter's term for this block in `shared.term`. Each wave takes 16 tokens.
  static BURNISH_DEVICE void compute_term(Shared& shared, const Operands& share, int token, int column) {
    const int tokens = static_cast<int>(share.d_hidden.rows) - token;
    const int columns = static_cast<int>(share.a.columns) - column;
    const int row = wave_index() * kTile;
    Tile sums[kColumns / kTile] = {};
    for (int first = 0; first < share.a.rows; first += kRanks) {
      const int ranks = static_cast<int>(share.a.rows) - first;
      shared.d_hidden.fetch<kMaxThreads>(share.d_hidden, token, first, tokens, ranks);
      shared.a.fetch<kMaxThreads>(share.a, first, column, ranks, columns);
      commit_copies();
      wait_for_copies<0>();
      barrier();
      for (int k = 0; k < kRanks && k < ranks; k += kTile) {
        const LeftTile left = load_left(shared.d_hidden.at(row, k), decltype(shared.d_hidden)::kStride);
        BURNISH_UNROLL
        for (int j = 0; j < kColumns / kTile; ++j) {
          multiply_add(sums[j], left, load_right(shared.a.at(k, j * kTile), decltype(shared.a)::kStride));
        }
      }
      barrier();
    }
    BURNISH_UNROLL
    for (int j = 0; j < kColumns / kTile; ++j)
      store_tile(sums[j], shared.term.at(row, j * kTile), Term::kStride, kTile);
    barrier();
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int strips = ceil_div(static_cast<int>(d_input.columns), kColumns);
    const int token = block_index() / strips * kTokens;
    const int first_column = block_index() % strips * kColumns;
    constexpr int kOwnRows = Term::kOwnRows<kMaxThreads>;
    int32_t token_keys[kOwnRows];
    BURNISH_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      token_keys[i] = *at<int32_t>(dropout.token_keys, 0,
                                   least(token + Term::own_row<kMaxThreads>(i), static_cast<int>(d_input.rows) - 1));
    }
    for (int index = 0; index < share_count; ++index) {
      compute_term(shared, shares[index], token, first_column);
      Term::for_own_chunks<kMaxThreads>([&](int row, int column, int own_row) {
        const DropoutMask mask(token_keys[own_row], shares[index].dropout_key, dropout.probability);
        const auto term =
            masked(*reinterpret_cast<Quad<uint32_t>*>(shared.term.at(row, column)), mask, first_column + column);
        if (token + row >= d_input.rows || first_column + column >= d_input.columns) return;
        auto* to = at<BFloat16>(d_input, token + row, first_column + column);
        if (index == 0) {
          *reinterpret_cast<Quad<uint32_t>*>(to) = term;
          return;
        }
        Chunk sum = load_chunk(to);
        BURNISH_UNROLL
        for (int i = 0; i < kChunk; ++i) sum[i] += unpack(term)[i];
        store_chunk(sum, to);
      });
    }
  }
};

}  // namespace

void tiled_masked_d_input(const Call& call, const op::LinearBackward& op) {
  using Kernel = MaskedInputKernel;
  Kernel kernel{op.forward.dropout, op.d_input};
  for (const op::Adapter& adapter : op.forward.low_rank.adapters) {
    kernel.shares[kernel.share_count++] = {ranks_of(adapter, op.d_hidden), staged_a(adapter, op.forward.low_rank),
                                           adapter.dropout_key};
  }
  const int64_t blocks = ceil_div(op.d_input.rows, Kernel::kTokens) * ceil_div(op.d_input.columns, Kernel::kColumns);
  launch_tiled(call, blocks, kernel);
}

}  // namespace burnish::gpu
