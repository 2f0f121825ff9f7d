// The gradients that follow from a chunk's own S, Z, N and dV; see scan.h. With q and k held constant, and summed over
// the value heads of a key head:
//
//   E = q·(dO Nᵀ ⊙ Γ)·k                            dQ = answers·dO Sᵀ + E K
//   F = -k·(dV Nᵀ ⊙ Γ)·k below the diagonal        dK = writes·N Zᵀ - reads·dV Sᵀ + EᵀQ + (F + Fᵀ) K
//
// The diagonal of dV Nᵀ, times (1 - β) / β, is the gradient of a strength before its sigmoid. That of the logarithm of
// token t's decay adds up all that passes the token:
//   from token j < t to token i ≥ t     (E ⊙ Q Kᵀ + F ⊙ K Kᵀ)[i][j]
//   from S to token i ≥ t               row i of the sum of Q ⊙ answers·dO Sᵀ - K ⊙ reads·dV Sᵀ
//   from token j < t to S'              row j of the sum of K ⊙ writes·N Zᵀ
//   from S to S'                        exp(G[last]) times the sum of S ⊙ Z
// Each term has its decays as a factor, so a head that forgets fast gets small gradients, and no noise of large ones.
#include "backends/gpu/gain.h"
#include "backends/gpu/scan.h"

namespace burnish::gpu {
namespace {

/// Adds the values of the lanes that share this one's columns of a tile.
BURNISH_DEVICE float column_sum(float value) {
  BURNISH_UNROLL
  for (int mask = kWaveLanes / 2; mask > 0; mask /= 2) {
    if ((Tile::kRowMask & mask) == 0) value += shuffle_xor(value, mask);
  }
  return value;
}

/// Two waves share a row of tiles. Each has half the columns of dQ and dK, and one has E and the other F. For each
/// head, the value columns stream past in slices, and a last step brings Q, K and the factors.
struct ChunkGradientKernel {
  static constexpr int kWaves = 2 * kScanTiles;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kSlice = 32;
  using StateSlice = SharedMatrix<kSlice, kMaxStateSize>;
  using ValueSlice = SharedMatrix<kScanTokens, kSlice>;
  using Pairs = SharedMatrix<kScanTokens, kScanTokens>;
  using Half = Tile[1][kKeyTiles / 2];
  using RowValues = float[Tile::kSlots];

  struct Slices {
    StateSlice state, d_state;
    ValueSlice d_outputs, d_values, updates;
  };
  struct Heads {
    HeadMatrix queries, keys;
    float factors[Factor::kCount][kScanTokens];
  };
  union Step {
    Slices slices;
    Heads heads;
  };
  struct Shared {
    Step steps[kStreamStages];
    Pairs d_pairs[2];                                             ///< E and F
    float row_sums[2][2][kScanTokens];                            ///< Two kinds, from each side.
    float column_sums[2][kScanTiles][Tile::kSlots][kScanTokens];  ///< From each wave.
    float overlaps[kMaxThreads / kLanes];
  };

  /// One head's products, in the wave's place.
  struct Products {
    Half answers;               ///< dO Sᵀ
    Half reads;                 ///< dV Sᵀ
    Half writes;                ///< N Zᵀ
    Tile pairs[1][kScanTiles];  ///< dO Nᵀ or dV Nᵀ, up to the diagonal.
    float overlap;              ///< The thread's part of the sum of S ⊙ Z.
  };

  Scan scan;
  op::DeltaRuleBackward op;
  Tensor d_log_decays;

  static BURNISH_DEVICE int side() { return wave_index() / kScanTiles; }
  /// Waves that share a scheduler get a short row of a triangle and a long one.
  static BURNISH_DEVICE int row_tile() { return side() == 0 ? wave_index() : kWaves - 1 - wave_index(); }
  static BURNISH_DEVICE int top() { return row_tile() * kTile; }
  static BURNISH_DEVICE int left() { return side() * kMaxStateSize / 2; }

  /// It writes zeros if there is no state.
  static BURNISH_DEVICE void fetch_state(StateSlice& to, const BFloat16* from, bool exists) {
    constexpr int kBandChunks = kTile * kMaxStateSize / kChunk;
    BURNISH_UNROLL
    for (int first = 0; first < kSlice / kTile * kBandChunks; first += kMaxThreads) {
      const int i = first + thread_index();
      copy_async(to.at(i / kBandChunks * kTile + i % kTile, i % kBandChunks / kTile * kChunk), from + i * kChunk,
                 exists);
    }
  }

  BURNISH_DEVICE void fetch_slices(Slices& to, const Span& span, int head, int first) const {
    const ScanChunk chunk = chunk_at(span, span.first);
    fetch_state(to.state, scan.state_in(scan.states, chunk.token, head, first), span.first > 0);
    fetch_state(to.d_state, scan.state_in(scan.d_states, chunk.token + kScanTokens, head, first),
                span.first + kScanTokens < span.length);
    const int column = head * scan.shape.value_size + first;
    to.d_outputs.fetch<kMaxThreads>(op.d_output, chunk.token, column, chunk.count);
    to.d_values.fetch<kMaxThreads>(op.d_value, chunk.token, column, chunk.count);
    to.updates.fetch<kMaxThreads>(scan.updates, chunk.token, column, chunk.count);
  }

  /// sums += operand matrix[16 rows from `row`, the wave's columns]
  template <typename Matrix>
  static BURNISH_DEVICE void add_product(Half& sums, const LeftTile& operand, Matrix& matrix, int row) {
    BURNISH_UNROLL
    for (int j = 0; j < kKeyTiles / 2; ++j)
      multiply_add(sums[0][j], operand, load_right(matrix.at(row, left() + j * kTile), Matrix::kStride));
  }

  /// sums += own[the wave's rows] othersᵀ, up to the diagonal, for 16 columns of both from k.
  template <typename Matrix>
  static BURNISH_DEVICE void add_pairs(Tile (&sums)[1][kScanTiles], Matrix& own, Matrix& others, int k) {
    const LeftTile operand = load_left(own.at(top(), k), Matrix::kStride);
    BURNISH_UNROLL
    for (int j = 0; j < kScanTiles; ++j) {
      if (j <= row_tile())
        multiply_add(sums[0][j], operand, load_right_transposed(others.at(j * kTile, k), Matrix::kStride));
    }
  }

  static BURNISH_DEVICE void take_slices(Slices& slices, Products& products) {
    BURNISH_UNROLL
    for (int k = 0; k < kSlice; k += kTile) {
      const auto own = [&](ValueSlice& slice) { return load_left(slice.at(top(), k), ValueSlice::kStride); };
      const LeftTile d_outputs = own(slices.d_outputs);
      const LeftTile d_values = own(slices.d_values);
      BURNISH_UNROLL
      for (int j = 0; j < kKeyTiles / 2; ++j) {
        const RightTile state = load_right(slices.state.at(k, left() + j * kTile), StateSlice::kStride);
        multiply_add(products.answers[0][j], d_outputs, state);
        multiply_add(products.reads[0][j], d_values, state);
      }
      add_product(products.writes, own(slices.updates), slices.d_state, k);
      add_pairs(products.pairs, side() == 0 ? slices.d_outputs : slices.d_values, slices.updates, k);
    }
    StateSlice::for_own_chunks<kMaxThreads>([&](int row, int column, int /*own_row*/) {
      products.overlap += dot(load_chunk(slices.state.at(row, column)), load_chunk(slices.d_state.at(row, column)));
    });
  }

  /// total += sign * factors·term, and dots += the rows of the sum of that ⊙ matrix.
  static BURNISH_DEVICE void add_term(Half& total, Half& term, float sign, const float* factors, HeadMatrix& matrix,
                                      RowValues& dots) {
    for_each_value(term, [&](float value, Element e) {
      value *= sign * factors[top() + e.row];
      total[0][e.j].values[e.v] += value;
      dots[e.slot] += value * load(matrix.at(top() + e.row, left() + e.column));
    });
  }

  static BURNISH_DEVICE void share_rows(const RowValues& values, float (&to)[2][kScanTokens]) {
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const float sum = row_reduce(values[slot], Add{});
      if (leads_its_rows()) to[side()][top() + Tile::row(slot)] = sum;
    }
  }

  /// Adds the head's E or F to the others', and writes the strengths' gradients. Of what passes from token to token, it
  /// adds the rows to `arriving`, and shares the columns.
  BURNISH_DEVICE void take_pairs(Shared& shared, Heads& heads, Tile (&pairs)[1][kScanTiles], ScanChunk chunk, int head,
                                 RowValues& arriving) const {
    Tile scores[1][kScanTiles] = {};
    BURNISH_UNROLL_BY(2)
    for (int k = 0; k < kMaxStateSize; k += kTile)
      add_pairs(scores, side() == 0 ? heads.queries : heads.keys, heads.keys, k);

    const float* own_scales = heads.factors[side() == 0 ? Factor::kQuery : Factor::kKey];
    const float* logs = heads.factors[Factor::kLog];
    Pairs& total = shared.d_pairs[side()];
    RowValues diagonal = {};
    BURNISH_UNROLL
    for (int tile = 0; tile < kScanTiles; ++tile) {
      if (tile > row_tile()) continue;
      BURNISH_UNROLL
      for (int v = 0; v < Tile::kValues; ++v) {
        const int slot = Tile::slot(v);
        const int i = top() + Tile::row(slot);
        const int j = tile * kTile + Tile::column(v);
        float& pair = pairs[0][tile].values[v];
        if (i == j) diagonal[slot] = pair;
        pair *= (side() == 0 ? own_scales[i] : -own_scales[i]) * heads.factors[Factor::kKey][j] *
                fast_exp2(fminf(logs[i] - logs[j], 0));
        if (j + side() > i) pair = 0;
        const float passing = j < i ? pair * scores[0][tile].values[v] : 0;
        arriving[slot] += passing;
        const float leaving = column_sum(passing);
        if ((thread_index() % kWaveLanes & ~Tile::kRowMask) == 0)
          shared.column_sums[side()][row_tile()][slot][j] = leaving;
        if (head > scan.block_first_head()) pair += load(total.at(i, j));
      }
      store_tile(pairs[0][tile], total.at(top(), tile * kTile), Pairs::kStride, kTile);
    }
    if (side() == 0) return;
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const int i = top() + Tile::row(slot);
      const float d_strength = row_reduce(diagonal[slot], Add{}) * heads.factors[Factor::kOdds][i];
      if (leads_its_rows() && i < chunk.count) store(d_strength, at<BFloat16>(op.d_strength, chunk.token + i, head));
    }
  }

  /// By one group, with two tokens to a lane.
  BURNISH_DEVICE void write_decay_gradients(Shared& shared, Heads& heads, ScanChunk chunk, int head) const {
    float arriving = 0;  // Less what leaves for later tokens.
    float changes[2];    // From one token's gradient to the next one's.
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) {
      const int t = 2 * lane_index() + n;
      float net = shared.row_sums[0][0][t] + shared.row_sums[0][1][t];
      BURNISH_UNROLL
      for (int tile = 0; tile < kScanTiles; ++tile) {
        BURNISH_UNROLL
        for (int slot = 0; slot < Tile::kSlots; ++slot) {
          if (tile >= t / kTile) net -= shared.column_sums[0][tile][slot][t] + shared.column_sums[1][tile][slot][t];
        }
      }
      arriving += net;
      changes[n] = shared.row_sums[1][0][t] + shared.row_sums[1][1][t] - net;
    }
    const float overlap = lane_index() < kMaxThreads / kLanes ? shared.overlaps[lane_index()] : 0;
    const float first =
        lane_reduce(arriving + overlap * fast_exp2(heads.factors[Factor::kLog][chunk.count - 1]), Add{});
    float gradient = first + prefix_sum(changes[0] + changes[1]).before;
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) {
      if (2 * lane_index() + n < chunk.count)
        *at<float>(d_log_decays, chunk.token + 2 * lane_index() + n, head) = gradient;
      gradient += changes[n];
    }
  }

  BURNISH_DEVICE void finish_head(Shared& shared, Heads& heads, Products& products, Half& d_queries, Half& d_keys,
                                  ScanChunk chunk, int head) const {
    RowValues arriving = {};
    RowValues outliving = {};
    add_term(d_queries, products.answers, 1, heads.factors[Factor::kAnswers], heads.queries, arriving);
    add_term(d_keys, products.reads, -1, heads.factors[Factor::kReads], heads.keys, arriving);
    add_term(d_keys, products.writes, 1, heads.factors[Factor::kWrites], heads.keys, outliving);
    take_pairs(shared, heads, products.pairs, chunk, head, arriving);
    share_rows(arriving, shared.row_sums[0]);
    share_rows(outliving, shared.row_sums[1]);
    const float overlap = lane_reduce(products.overlap, Add{});
    if (lane_index() == 0) shared.overlaps[group_index()] = overlap;
    barrier();
    if (group_index() == 0) write_decay_gradients(shared, heads, chunk, head);
  }

  /// Takes from each row's gradient its part along the row, as the unit length does, and writes it.
  BURNISH_DEVICE void write_gradient(Half& gradient, HeadMatrix& matrix, const float* scales, float factor,
                                     float (&dots)[2][kScanTokens], const Tensor& to, const Span& span) const {
    const auto own = [&](Element e) { return load(matrix.at(top() + e.row, left() + e.column)); };
    RowValues along = {};
    for_each_value(gradient, [&](float value, Element e) { along[e.slot] += value * own(e); });
    share_rows(along, dots);
    barrier();
    for_each_value(gradient, [&](float& value, Element e) {
      const int i = top() + e.row;
      value -= own(e) * (scales[i] * scales[i] * factor * (dots[0][i] + dots[1][i]));
    });
    store_rows(gradient, to, span, span.first + top(), scan.shape.key_column(scan.block_first_head()) + left(),
               scan.shape.key_size - left());
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Span span = scan.block_span();
    if (span.first >= span.length) return;
    const ScanChunk chunk = chunk_at(span, span.first);
    const int first_head = scan.block_first_head();
    const int slices = scan.shape.value_size / kSlice;
    const int steps = scan.shape.group * (slices + 1);

    Half d_queries = {};
    Half d_keys = {};
    Products products = {};
    const auto fetch = [&](int index, Step& step) {
      const int head = first_head + index / (slices + 1);
      if (const int slice = index % (slices + 1); slice < slices)
        return fetch_slices(step.slices, span, head, slice * kSlice);
      scan.fetch_keys<kMaxThreads>(step.heads.queries, scan.op.query, chunk, head);
      scan.fetch_keys<kMaxThreads>(step.heads.keys, scan.op.key, chunk, head);
      scan.fetch_factors<kMaxThreads>(step.heads.factors, chunk, head);
    };
    stream_steps(shared.steps, steps, fetch, [&](int index, Step& step, auto fetch_ahead) {
      fetch_ahead();
      if (index % (slices + 1) < slices) return take_slices(step.slices, products);
      finish_head(shared, step.heads, products, d_queries, d_keys, chunk, first_head + index / (slices + 1));
      products = {};
    });

    Heads& heads = shared.steps[(steps - 1) % kStreamStages].heads;
    auto& [e, f] = shared.d_pairs;
    BURNISH_UNROLL_BY(1)
    for (int k = 0; k < kScanTokens; k += kTile) {
      if (k <= top()) {
        add_product(d_queries, load_left(e.at(top(), k), Pairs::kStride), heads.keys, k);
        add_product(d_keys, load_left(f.at(top(), k), Pairs::kStride), heads.keys, k);
      }
      if (k >= top()) {
        add_product(d_keys, load_left_transposed(e.at(k, top()), Pairs::kStride), heads.queries, k);
        add_product(d_keys, load_left_transposed(f.at(k, top()), Pairs::kStride), heads.keys, k);
      }
    }
    barrier();  // The last head's row sums have been read.
    write_gradient(d_queries, heads.queries, heads.factors[Factor::kQuery], static_cast<float>(scan.shape.key_size),
                   shared.row_sums[0], op.d_query, span);
    write_gradient(d_keys, heads.keys, heads.factors[Factor::kKey], 1, shared.row_sums[1], op.d_key, span);
  }
};

}  // namespace

void chunk_gradients(const Call& call, const Scan& scan, const op::DeltaRuleBackward& op, const Tensor& d_log_decays) {
  launch_tiled(call, scan.chunk_blocks(), ChunkGradientKernel{scan, op, d_log_decays});
}

}  // namespace burnish::gpu
