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

/// Writes the sums of a tile's columns.
BURNISH_DEVICE void sum_columns(Tile tile, float* to) {
  // A lane adds up its own values of a column first. Which those are is known when this is compiled.
  bool is_first[Tile::kValues];
  BURNISH_UNROLL
  for (int v = Tile::kValues - 1; v >= 0; --v) {
    is_first[v] = true;
    BURNISH_UNROLL
    for (int other = 0; other < Tile::kValues; ++other) {
      if (other >= v || !is_first[v] || Tile::column(other) != Tile::column(v)) continue;
      tile.values[other] += tile.values[v];
      is_first[v] = false;
    }
  }
  BURNISH_UNROLL
  for (int mask = kWaveLanes / 2; mask > 0; mask /= 2) {
    BURNISH_UNROLL
    for (int v = 0; v < Tile::kValues; ++v) {
      if ((Tile::kRowMask & mask) == 0 && is_first[v]) tile.values[v] += shuffle_xor(tile.values[v], mask);
    }
  }
  if ((thread_index() % kWaveLanes & ~Tile::kRowMask) != 0) return;
  BURNISH_UNROLL
  for (int v = 0; v < Tile::kValues; ++v) {
    if (is_first[v]) in_row(to, {.v = v}) = tile.values[v];
  }
}

/// A few waves, its sides, share a row of tiles. Each has a part of the columns of dQ and dK, and a part of E or of F.
/// For each head, the value columns stream past in slices, and a last step brings Q, K and the factors.
struct ChunkGradientKernel {
  static constexpr int kMaxThreads = kWideThreads;
  static constexpr int kWaves = kMaxThreads / kWaveLanes;
  static constexpr int kSides = kWaves / kScanTiles;
  static constexpr int kPartTiles = kKeyTiles / kSides;
  static constexpr int kPairTiles = 2 * kScanTiles / kSides;
  static constexpr int kSlice = 32;
  using StateSlice = SharedMatrix<kSlice, kMaxStateSize>;
  using ValueSlice = SharedMatrix<kScanTokens, kSlice>;
  using Pairs = SharedMatrix<kScanTokens, kScanTokens>;
  using Part = Tile[1][kPartTiles];
  using RowValues = float[Tile::kSlots];

  struct Slices {
    StateSlice state, d_state;
    ValueSlice d_outputs, d_values, updates;
  };
  struct Heads {
    HeadMatrix queries, keys;
    float factors[Factor::Count][kScanTokens];
  };
  union Step {
    Slices slices;
    Heads heads;
  };
  struct Shared {
    Step steps[kStreamStages];
    Pairs d_pairs[2];                               ///< E and F
    float row_sums[2][kSides][kScanTokens];         ///< Two kinds, from each side.
    float column_sums[2][kScanTiles][kScanTokens];  ///< Of each row of tiles of E and of F.
    float overlaps[kMaxThreads / kLanes];
  };

  /// Of a step: its head, and the first column of its slices. In a head's last step, that is the value size.
  struct Place {
    int head;
    int first = 0;

    /// Returns where it was.
    BURNISH_DEVICE Place advance(int value_size) {
      const Place was = *this;
      *this = first < value_size ? Place{head, first + kSlice} : Place{head + 1};
      return was;
    }
  };

  /// One head's products, in the wave's place.
  struct Products {
    Part answers;               ///< dO Sᵀ
    Part reads;                 ///< dV Sᵀ
    Part writes;                ///< N Zᵀ
    Tile pairs[1][kPairTiles];  ///< dO Nᵀ or dV Nᵀ
    float overlap;              ///< The thread's part of the sum of S ⊙ Z.
  };

  Scan scan;
  op::DeltaRuleBackward op;
  Tensor d_log_decays;

  static BURNISH_DEVICE int side() { return wave_index() / kScanTiles; }
  /// Waves that share a scheduler get a short row of a triangle and a long one.
  static BURNISH_DEVICE int row_tile() {
    return (side() % 2 == 0 ? wave_index() : kWaves - 1 - wave_index()) % kScanTiles;
  }
  static BURNISH_DEVICE bool has_f() { return side() % 2 == 1; }
  /// The column of the wave's tile n of pairs.
  static BURNISH_DEVICE int pair_left(int n) { return (n * (kSides / 2) + side() / 2) * kTile; }
  static BURNISH_DEVICE int top() { return row_tile() * kTile; }
  static BURNISH_DEVICE int left() { return side() * kPartTiles * kTile; }

  /// It writes zeros if there is no state.
  static BURNISH_DEVICE void fetch_state(StateSlice& to, const BFloat16* from, bool exists) {
    constexpr int kBandChunks = kTile * kMaxStateSize / kChunk;
    constexpr int kChunks = kSlice / kTile * kBandChunks;
    BURNISH_UNROLL
    for (int first = 0; first < kChunks; first += kMaxThreads) {
      const int i = first + fresh_thread_index();
      if (kMaxThreads > kChunks && i >= kChunks) return;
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
  static BURNISH_DEVICE void add_product(Part& sums, const LeftTile& operand, Matrix& matrix, int row) {
    BURNISH_UNROLL
    for (int j = 0; j < kPartTiles; ++j)
      multiply_add(sums[0][j], operand, load_right(matrix.at(row, left() + j * kTile), Matrix::kStride));
  }

  /// sums += own[the wave's rows] othersᵀ, for 16 columns of both from k.
  template <typename Matrix>
  static BURNISH_DEVICE void add_pairs(Tile (&sums)[1][kPairTiles], Matrix& own, Matrix& others, int k) {
    const LeftTile operand = load_left(own.at(top(), k), Matrix::kStride);
    BURNISH_UNROLL
    for (int n = 0; n < kPairTiles; ++n)
      multiply_add(sums[0][n], operand, load_right_transposed(others.at(pair_left(n), k), Matrix::kStride));
  }

  static BURNISH_DEVICE void take_slices(Slices& slices, Products& products) {
    BURNISH_UNROLL
    for (int k = 0; k < kSlice; k += kTile) {
      const auto own = [&](ValueSlice& slice) { return load_left(slice.at(top(), k), ValueSlice::kStride); };
      const LeftTile d_outputs = own(slices.d_outputs);
      const LeftTile d_values = own(slices.d_values);
      BURNISH_UNROLL
      for (int j = 0; j < kPartTiles; ++j) {
        const RightTile state = load_right(slices.state.at(k, left() + j * kTile), StateSlice::kStride);
        multiply_add(products.answers[0][j], d_outputs, state);
        multiply_add(products.reads[0][j], d_values, state);
      }
      add_product(products.writes, own(slices.updates), slices.d_state, k);
      add_pairs(products.pairs, has_f() ? slices.d_values : slices.d_outputs, slices.updates, k);
    }
    StateSlice::for_own_chunks<kMaxThreads>([&](int row, int column, int /*own_row*/) {
      products.overlap += dot(load_chunk(slices.state.at(row, column)), load_chunk(slices.d_state.at(row, column)));
    });
  }

  /// At an element of the wave's part.
  static BURNISH_DEVICE float own_value(HeadMatrix& matrix, Element e) {
    return load(&in_row(matrix.at(top() + e.row, left()), e));
  }

  /// total += sign * factors·term, and dots += the rows of the sum of that ⊙ matrix.
  static BURNISH_DEVICE void add_term(Part& total, Part& term, float sign, const float* factors, HeadMatrix& matrix,
                                      RowValues& dots) {
    RowValues own = {};
    for_each_value(term, [&](float value, Element e) {
      total[0][e.j].values[e.v] += value * (sign * factors[top() + e.row]);
      own[e.slot] += value * own_value(matrix, e);
    });
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) dots[slot] += own[slot] * (sign * factors[top() + Tile::row(slot)]);
  }

  static BURNISH_DEVICE void share_rows(const RowValues& values, float (&to)[kSides][kScanTokens]) {
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const float sum = row_reduce(values[slot], Add{});
      if (leads_its_rows()) to[side()][top() + Tile::row(slot)] = sum;
    }
  }

  static BURNISH_DEVICE float whole_row(const float (&sums)[kSides][kScanTokens], int row) {
    float sum = sums[0][row];
    BURNISH_UNROLL
    for (int i = 1; i < kSides; ++i) sum += sums[i][row];
    return sum;
  }

  /// Adds a tile of the head's E or F to the other heads', and writes the strengths' gradients that it has. Of what
  /// passes from token to token, it adds the rows to `arriving`, and shares the columns.
  BURNISH_DEVICE void take_pairs(Shared& shared, Heads& heads, Tile pairs, Tile scores, int first, ScanChunk chunk,
                                 int head, RowValues& arriving) const {
    const float* scales = heads.factors[has_f() ? Factor::Key : Factor::Query] + top();
    const float* logs = heads.factors[Factor::Log];
    BFloat16* total = shared.d_pairs[has_f() ? 1 : 0].at(top(), first);
    const bool has_total = head > scan.block_first_head();
    RowValues diagonal = {};
    BURNISH_UNROLL
    for (int v = 0; v < Tile::kValues; ++v) {
      const Element e{0, 0, v, Tile::slot(v), Tile::row(Tile::slot(v)), Tile::column(v)};
      const int distance = top() + e.row - (first + e.column);
      if (distance == 0) diagonal[e.slot] = pairs.values[v];
      const float factor = (has_f() ? -scales[e.row] : scales[e.row]) * in_row(heads.factors[Factor::Key] + first, e) *
                           fast_exp2(fminf(logs[top() + e.row] - in_row(logs + first, e), 0));
      const float pair = pairs.values[v] * factor;
      scores.values[v] = distance > 0 ? pair * scores.values[v] : 0;
      arriving[e.slot] += scores.values[v];
      const float earlier = has_total ? load(&in_row(total + e.row * Pairs::kStride, e)) : 0;
      pairs.values[v] = distance >= (has_f() ? 1 : 0) ? earlier + pair : 0;
    }
    store_tile(pairs, total, Pairs::kStride, kTile);
    sum_columns(scores, shared.column_sums[has_f() ? 1 : 0][row_tile()] + first);
    if (!has_f() || first != top()) return;
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const int i = top() + Tile::row(slot);
      const float d_strength = row_reduce(diagonal[slot], Add{}) * heads.factors[Factor::Odds][i];
      if (leads_its_rows() && i < chunk.count) store(d_strength, at<BFloat16>(op.d_strength, chunk.token + i, head));
    }
  }

  /// By one group, with two tokens to a lane.
  BURNISH_DEVICE void write_decay_gradients(Shared& shared, Heads& heads, ScanChunk chunk, int head) const {
    const int lane = fresh_thread_index() % kLanes;
    float arriving = 0;  // Less what leaves for later tokens.
    float changes[2];    // From one token's gradient to the next one's.
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) {
      const int t = 2 * lane + n;
      float net = whole_row(shared.row_sums[0], t);
      BURNISH_UNROLL
      for (int tile = 0; tile < kScanTiles; ++tile) {
        if (tile >= t / kTile) net -= shared.column_sums[0][tile][t] + shared.column_sums[1][tile][t];
      }
      arriving += net;
      changes[n] = whole_row(shared.row_sums[1], t) - net;
    }
    const float overlap = lane < kMaxThreads / kLanes ? shared.overlaps[lane] : 0;
    const float first = lane_reduce(arriving + overlap * fast_exp2(heads.factors[Factor::Log][chunk.count - 1]), Add{});
    float gradient = first + prefix_sum(changes[0] + changes[1]);
    BURNISH_UNROLL
    for (int n = 0; n < 2; ++n) {
      if (2 * lane + n < chunk.count) *at<float>(d_log_decays, chunk.token + 2 * lane + n, head) = gradient;
      gradient += changes[n];
    }
  }

  BURNISH_DEVICE void finish_head(Shared& shared, Heads& heads, Products& products, Part& d_queries, Part& d_keys,
                                  ScanChunk chunk, int head) const {
    RowValues arriving = {};
    RowValues outliving = {};
    add_term(d_queries, products.answers, 1, heads.factors[Factor::Answers], heads.queries, arriving);
    add_term(d_keys, products.reads, -1, heads.factors[Factor::Reads], heads.keys, arriving);
    add_term(d_keys, products.writes, 1, heads.factors[Factor::Writes], heads.keys, outliving);
    Tile scores[1][kPairTiles] = {};
    BURNISH_UNROLL_BY(4)
    for (int k = 0; k < kMaxStateSize; k += kTile)
      add_pairs(scores, has_f() ? heads.keys : heads.queries, heads.keys, k);
    BURNISH_UNROLL
    for (int n = 0; n < kPairTiles; ++n) {
      if (pair_left(n) <= top())
        take_pairs(shared, heads, products.pairs[0][n], scores[0][n], pair_left(n), chunk, head, arriving);
    }
    share_rows(arriving, shared.row_sums[0]);
    share_rows(outliving, shared.row_sums[1]);
    const float overlap = lane_reduce(products.overlap, Add{});
    if (lane_index() == 0) shared.overlaps[group_index()] = overlap;
    barrier();
    if (group_index() == 0) write_decay_gradients(shared, heads, chunk, head);
  }

  /// Takes from each row's gradient its part along the row, as the unit length does, and writes it.
  BURNISH_DEVICE void write_gradient(Part& gradient, HeadMatrix& matrix, const float* scales, float factor,
                                     float (&dots)[kSides][kScanTokens], const Tensor& to, const Span& span) const {
    RowValues along = {};
    for_each_value(gradient, [&](float value, Element e) { along[e.slot] += value * own_value(matrix, e); });
    share_rows(along, dots);
    barrier();
    for_each_value(gradient, [&](float& value, Element e) {
      const int i = top() + e.row;
      value -= own_value(matrix, e) * (scales[i] * scales[i] * factor * whole_row(dots, i));
    });
    store_rows(gradient, to, span, span.first + top(), scan.shape.key_column(scan.block_first_head()) + left(),
               scan.shape.key_size - left());
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Span span = scan.block_span();
    if (span.first >= span.length) return;
    const ScanChunk chunk = chunk_at(span, span.first);
    const int first_head = scan.block_first_head();
    const int steps = scan.shape.group * (scan.shape.value_size / kSlice + 1);

    Part d_queries = {};
    Part d_keys = {};
    Products products = {};
    Place fetched{first_head};
    Place taken{first_head};
    const auto fetch = [&](int /*index*/, Step& step) {
      const auto [head, first] = fetched.advance(scan.shape.value_size);
      if (first < scan.shape.value_size) return fetch_slices(step.slices, span, head, first);
      scan.fetch_keys<kMaxThreads>(step.heads.queries, scan.op.query, chunk, first_head);
      scan.fetch_keys<kMaxThreads>(step.heads.keys, scan.op.key, chunk, first_head);
      scan.fetch_factors<kMaxThreads>(step.heads.factors, chunk, head);
    };
    stream_steps(shared.steps, steps, fetch, [&](int /*index*/, Step& step, auto fetch_ahead) {
      fetch_ahead();
      const auto [head, first] = taken.advance(scan.shape.value_size);
      if (first < scan.shape.value_size) return take_slices(step.slices, products);
      finish_head(shared, step.heads, products, d_queries, d_keys, chunk, head);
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
    write_gradient(d_queries, heads.queries, heads.factors[Factor::Query], static_cast<float>(scan.shape.key_size),
                   shared.row_sums[0], op.d_query, span);
    write_gradient(d_keys, heads.keys, heads.factors[Factor::Key], 1, shared.row_sums[1], op.d_key, span);
  }
};

}  // namespace

void chunk_gradients(const Call& call, const Scan& scan, const op::DeltaRuleBackward& op, const Tensor& d_log_decays) {
  launch_wide(call, scan.chunk_blocks(), ChunkGradientKernel{scan, op, d_log_decays});
}

}  // namespace burnish::gpu
