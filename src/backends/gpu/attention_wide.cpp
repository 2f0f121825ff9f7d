// Attention on the matrix units for wide heads, of which a block has registers for one result and no room for its own
// rows. So each result has a sweep of its own, and both sides stream through shared memory:
//
//   result     scores                         weights    terms
//   output     query keyᵀ                     P          value
//   d_query    query keyᵀ, d_output valueᵀ    dS         key
//   d_value    key queryᵀ                     Pᵀ         d_output
//   d_key      key queryᵀ, value d_outputᵀ    dSᵀ        query
//
// In a step, each wave first makes a patch of the scores, and leaves its weights in shared memory. It then adds the
// weighted terms to its own columns of the result.
#include "backends/gpu/attention_tiles.h"
#include "backends/gpu/kept_scores.h"

namespace burnish::gpu {
namespace {

/// What a block streams past its span, and how the waves share the work.
template <bool OwnsKeys>
struct WideSweep {
  static constexpr int kMaxThreads = kWideThreads;
  static constexpr int kWaves = kMaxThreads / kWaveLanes;
  static constexpr int kRows = 64;
  static constexpr int kStep = 128;
  static constexpr int kWavesAcross = 4;
  static constexpr int kPatchRows = kRows * kWavesAcross / kWaves;
  static constexpr int kPatchColumns = kStep / kWavesAcross;
  static constexpr int kWaveColumns = kMaxHeadSize / kWaves;

  /// A step arrives in pieces: so many columns of each product's factors at a time, and then so many rows of terms.
  static constexpr int kFactorColumns = 64;
  static constexpr int kFactorPieces = kMaxHeadSize / kFactorColumns;
  static constexpr int kTermRows = 32;

  using Scores = Tile[kPatchRows / kTile][kPatchColumns / kTile];
  using Sums = Tile[kRows / kTile][kWaveColumns / kTile];
  using Weights = SharedMatrix<kRows, kStep>;
  using Terms = SharedMatrix<kTermRows, kMaxHeadSize>;
  struct Factors {
    SharedMatrix<kRows, kFactorColumns> own;
    SharedMatrix<kStep, kFactorColumns> streamed;
  };
  union Stage {
    Factors factors;
    Terms terms;
  };
  struct Shared {
    Stage stages[kStreamStages];
    Weights weights;
    float notes[kWavesAcross][kStep];  ///< A few numbers for each query.
  };

  /// A block's share. Keys meet each step's queries for all `heads` of their group in turn.
  struct Task {
    Span span;
    int own_head;
    int first_head;
    int heads;
    int begin, end;  ///< The positions that stream past.

    BURNISH_DEVICE int steps() const { return ceil_div(end - begin, kStep) * heads; }
    BURNISH_DEVICE int position(int step) const { return begin + step / heads * kStep; }
    BURNISH_DEVICE int head(int step) const { return first_head + step % heads; }
  };

  Tensor own[2];
  Tensor streamed[2];
  Tensor terms;
  Tensor result;
  int products;  ///< For the scores: how many of `own` and `streamed` there are.
  int size;
  int group;
  int window;

  static WideSweep of(const op::Attention& op, WideSweep tensors) {
    tensors.products = tensors.own[1] ? 2 : 1;
    tensors.size = static_cast<int>(op.head_size);
    tensors.group = static_cast<int>(op.query_heads() / op.key_heads());
    tensors.window = static_cast<int>(op.window);
    return tensors;
  }

  static BURNISH_DEVICE int patch_row() { return wave_index() / kWavesAcross * kPatchRows; }
  static BURNISH_DEVICE int patch_column() { return wave_index() % kWavesAcross * kPatchColumns; }

  BURNISH_DEVICE Task task_for(const Span& span, int head) const {
    if (OwnsKeys)
      return {span, head, head * group, group, span.first, least(span.length, span.first + kRows - 1 + window)};
    return {span,
            head,
            head / group,
            1,
            KeySteps::of(span, kRows, window, kStep).begin,
            least(span.length, span.first + kRows)};
  }

  /// The wave's patch at one step.
  BURNISH_DEVICE Region region(const Task& task, int step) const {
    const int row = task.span.first + patch_row();
    const int column = task.position(step) + patch_column();
    if (OwnsKeys) return {column, kPatchColumns, row, kPatchRows, window};
    return {row, kPatchRows, column, kPatchColumns, window};
  }

  static BURNISH_DEVICE void put_weights(const Scores& scores, Weights& weights) {
    BURNISH_UNROLL
    for (int i = 0; i < kPatchRows; i += kTile) {
      BURNISH_UNROLL
      for (int j = 0; j < kPatchColumns; j += kTile)
        store_tile(scores[i / kTile][j / kTile], weights.at(patch_row() + i, patch_column() + j), Weights::kStride,
                   kTile);
    }
  }

  /// Adds up `sums`. At each step it calls prepare(step) in time for copies to arrive, weigh(step, product, scores)
  /// after each product, and after a barrier rescale(), before the step's terms are added.
  template <typename Prepare, typename Weigh, typename Rescale>
  BURNISH_DEVICE void run(Shared& shared, const Task& task, Sums& sums, Prepare prepare, Weigh weigh,
                          Rescale rescale) const {
    const Span& span = task.span;
    const int factor_pieces = products * kFactorPieces;
    const int pieces = factor_pieces + kStep / kTermRows;
    const auto fetch = [&](int index, Stage& stage) {
      const int step = index / pieces;
      const int piece = index % pieces;
      const auto copy = [&](auto& to, const Tensor& from, int first, int end, int head, int column) {
        to.template fetch<kMaxThreads>(from, span.sample_start + first, head * size + column, end - first,
                                       size - column);
      };
      if (piece == 0) prepare(step);
      if (piece < factor_pieces) {
        const int product = piece / kFactorPieces;
        const int column = piece % kFactorPieces * kFactorColumns;
        copy(stage.factors.own, own[product], span.first, span.length, task.own_head, column);
        copy(stage.factors.streamed, streamed[product], task.position(step), task.end, task.head(step), column);
      } else if (const int first = task.position(step) + (piece - factor_pieces) * kTermRows; first < task.end) {
        copy(stage.terms, terms, first, task.end, task.head(step), 0);
      }
    };

    Scores scores = {};
    stream_steps(shared.stages, task.steps() * pieces, fetch, [&](int index, Stage& stage, auto fetch_ahead) {
      fetch_ahead();
      const int step = index / pieces;
      const int piece = index % pieces;
      if (piece >= factor_pieces) {
        if (piece == factor_pieces) rescale();
        const int row = (piece - factor_pieces) * kTermRows;
        if (task.position(step) + row < task.end) add_terms(sums, shared.weights, row, stage.terms);
        return;
      }
      const auto own_tiles = [&](int i, int k) {
        return load_left(stage.factors.own.at(patch_row() + i * kTile, k * kTile), stage.factors.own.kStride);
      };
      if (const Region patch = region(task, step); !patch.is_hidden() && patch.first_query < span.length)
        add_scores(scores, own_tiles, stage.factors.streamed, patch_column());
      if ((piece + 1) % kFactorPieces != 0) return;
      weigh(step, piece / kFactorPieces, scores);
      for_each_value(scores, [](float& score, Element /*e*/) { score = 0; });
    });
  }

  BURNISH_DEVICE void store(const Sums& sums, const Task& task) const {
    const int column = wave_index() * kWaveColumns;
    store_rows(sums, result, task.span, task.span.first, task.own_head * size + column, size - column);
  }

 private:
  static BURNISH_DEVICE void add_terms(Sums& sums, Weights& weights, int first, Terms& rows) {
    BURNISH_UNROLL
    for (int k = 0; k < kTermRows; k += kTile) {
      LeftTile left[kRows / kTile];
      BURNISH_UNROLL
      for (int i = 0; i < kRows / kTile; ++i) left[i] = load_left(weights.at(i * kTile, first + k), Weights::kStride);
      BURNISH_UNROLL
      for (int j = 0; j < kWaveColumns / kTile; ++j) {
        const RightTile right = load_right(rows.at(k, wave_index() * kWaveColumns + j * kTile), Terms::kStride);
        BURNISH_UNROLL
        for (int i = 0; i < kRows / kTile; ++i) multiply_add(sums[i][j], left[i], right);
      }
    }
  }
};

/// The softmax runs as in running_softmax.h, but several waves share each row. They combine their numbers in the first
/// half of the notes, and the second half takes the factors for the sums.
struct WideForwardKernel {
  using Sweep = WideSweep<false>;
  static constexpr int kMaxThreads = Sweep::kMaxThreads;
  static constexpr int kSlots = Sweep::kPatchRows / kTile * Tile::kSlots;
  using Shared = Sweep::Shared;

  Sweep sweep;
  op::Attention op;

  static BURNISH_DEVICE int row_of(int slot) {
    return Sweep::patch_row() + slot / Tile::kSlots * kTile + Tile::row(slot % Tile::kSlots);
  }
  static BURNISH_DEVICE bool leads_row() { return leads_its_rows() && Sweep::patch_column() == 0; }
  static BURNISH_DEVICE float& factor_of(Shared& shared, int row) { return shared.notes[0][Sweep::kRows + row]; }

  /// Gives every lane that has a part of a row the result for the whole row.
  template <typename Combine>
  static BURNISH_DEVICE void combine_rows(Shared& shared, float (&values)[kSlots], Combine combine) {
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const float of_wave = row_reduce(values[slot], combine);
      if (leads_its_rows()) shared.notes[wave_index() % Sweep::kWavesAcross][row_of(slot)] = of_wave;
    }
    barrier();
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const auto of_wave = [&](int wave) { return shared.notes[wave][row_of(slot)]; };
      values[slot] = combine(combine(of_wave(0), of_wave(1)), combine(of_wave(2), of_wave(3)));
    }
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int heads = static_cast<int>(op.query.columns) / sweep.size;
    const int from_end = block_count() - 1 - block_index();  // A sample's last spans have the most keys.
    const int head = from_end % heads;
    const Span span = span_in_slot(op.offsets, from_end / heads, Sweep::kRows);
    if (span.first >= span.length) return;
    const Sweep::Task task = sweep.task_for(span, head);
    const float scale = op.scale * kLog2E;
    float largest[kSlots];
    float sum[kSlots];
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      largest[slot] = first_score(op, head);
      sum[slot] = op.sinks.data != nullptr && leads_row() ? 1 : 0;
    }

    const auto weigh = [&](int step, int /*product*/, Sweep::Scores& scores) {
      hide_unseen_keys(scores, sweep.region(task, step));
      float raised[kSlots];
      BURNISH_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) raised[slot] = largest[slot];
      for_each_value(scores, [&](float& score, Element e) { raised[e.slot] = fmaxf(raised[e.slot], score); });
      combine_rows(shared, raised, Max{});
      BURNISH_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        const float kept = fast_exp2((largest[slot] - raised[slot]) * scale);
        if (leads_row()) factor_of(shared, row_of(slot)) = kept;
        sum[slot] *= kept;
        largest[slot] = raised[slot];
      }
      for_each_value(scores, [&](float& score, Element e) {
        score = fast_exp2(fmaf(score, scale, -largest[e.slot] * scale));
        sum[e.slot] += score;
      });
      Sweep::put_weights(scores, shared.weights);
    };
    Sweep::Sums output = {};
    const auto rescale = [&] {
      for_each_value(output, [&](float& value, Element e) { value *= factor_of(shared, e.row); });
    };
    sweep.run(shared, task, output, [](int /*step*/) {}, weigh, rescale);

    combine_rows(shared, sum, Add{});
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      if (!leads_row()) continue;
      factor_of(shared, row_of(slot)) = fast_reciprocal(sum[slot]);
      if (const int position = span.first + row_of(slot); position < span.length)
        *at<float>(op.log_sum_exp, head, span.sample_start + position) = largest[slot] * op.scale + logf(sum[slot]);
    }
    barrier();
    rescale();
    sweep.store(output, task);
  }
};

/// The keys' blocks take turns at d_key and d_value.
template <bool OwnsKeys>
struct WideBackwardKernel {
  using Sweep = WideSweep<OwnsKeys>;
  using Shared = typename Sweep::Shared;
  static constexpr int kMaxThreads = Sweep::kMaxThreads;
  static constexpr int kSweeps = OwnsKeys ? 2 : 1;

  Sweep sweeps[kSweeps];
  Tensor log_sum_exp;
  Tensor dots;
  float scale;
  int heads;
  KeyOrder order;
  KeptScores kept;

  /// The notes are the log-sum-exps and the dots. Queries past the sample's end are zeros, and add nothing.
  BURNISH_DEVICE void fetch_notes(Shared& shared, const Span& span, int head, int first_query) const {
    if (thread_index() >= Sweep::kStep) return;
    const int query = first_query + thread_index();
    copy_value_async(&shared.notes[0][thread_index()], at<float>(log_sum_exp, head, span.sample_start + query),
                     query < span.length);
    copy_value_async(&shared.notes[1][thread_index()], at<float>(dots, head, span.sample_start + query),
                     query < span.length);
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const Sweep& sweep = sweeps[block_index() % kSweeps];
    const int index = OwnsKeys ? block_index() / kSweeps : block_count() - 1 - block_index();
    const Span span = OwnsKeys ? order.span(index / heads) : span_in_slot(order.offsets, index / heads, Sweep::kRows);
    if (span.first >= span.length) return;
    const typename Sweep::Task task = sweep.task_for(span, index % heads);

    const auto prepare = [&](int step) {
      fetch_notes(shared, span, OwnsKeys ? task.head(step) : task.own_head,
                  OwnsKeys ? task.position(step) : span.first);
    };
    const auto weigh = [&](int step, int product, typename Sweep::Scores& scores) {
      const Region region = sweep.region(task, step);
      const float* notes = shared.notes[product] + (OwnsKeys ? Sweep::patch_column() : Sweep::patch_row());
      if (product == 0) {
        for_each_value(scores, [&](float& score, Element e) {
          const int query = OwnsKeys ? e.column : e.row;
          const int key = OwnsKeys ? e.row : e.column;
          score = fast_exp2(fmaf(score, scale * kLog2E, notes[query] * -kLog2E));
          if (!sees(region.first_query + query, region.first_key + key, region.window)) score = 0;
        });
      } else {
        const BFloat16* patch = shared.weights.at(Sweep::patch_row(), Sweep::patch_column());
        for_each_value(scores, [&](float& score, Element e) {
          score =
              load(patch + e.row * Sweep::Weights::kStride + e.column) * (score - notes[OwnsKeys ? e.column : e.row]);
        });
        if (OwnsKeys && kept.data != nullptr && kept.has(span, region.first_query, region.first_key))
          keep_tiles(kept, scores, span, task.head(step), region.first_query, region.first_key);
      }
      Sweep::put_weights(scores, shared.weights);
    };
    typename Sweep::Sums gradient = {};
    sweep.run(shared, task, gradient, prepare, weigh, [] {});
    for_each_value(gradient, [&](float& value, Element /*e*/) { value *= sweep.products == 2 ? scale : 1; });
    sweep.store(gradient, task);
  }
};

}  // namespace

void wide_attention(const Call& call, const op::Attention& op) {
  using Sweep = WideForwardKernel::Sweep;
  const Sweep sweep = Sweep::of(op, {{op.query}, {op.key}, op.value, op.output});
  launch_wide(call, slot_count(op, Sweep::kRows) * op.query_heads(), WideForwardKernel{sweep, op});
}

void wide_attention_backward(const Call& call, const op::AttentionBackward& op, const Tensor& dots) {
  using ForKeys = WideSweep<true>;
  using ForQueries = WideSweep<false>;
  const op::Attention& f = op.forward;
  const KeyOrder order = KeyOrder::of(op, ForKeys::kRows, call.backend.traits().multiprocessors);
  const KeptScores kept = KeptScores::of(call, op);
  const ForKeys d_key = ForKeys::of(f, {{f.key, f.value}, {f.query, op.d_output}, f.query, op.d_key});
  const ForKeys d_value = ForKeys::of(f, {{f.key}, {f.query}, op.d_output, op.d_value});
  launch_wide(call, 2 * f.key_heads() * order.count,
              WideBackwardKernel<true>{
                  {d_key, d_value}, f.log_sum_exp, dots, f.scale, static_cast<int>(f.key_heads()), order, kept});
  if (kept.data != nullptr) return tiled_kept_queries(call, op, kept);

  const ForQueries d_query = ForQueries::of(f, {{f.query, op.d_output}, {f.key, f.value}, f.key, op.d_query});
  launch_wide(
      call, slot_count(f, ForQueries::kRows) * f.query_heads(),
      WideBackwardKernel<false>{{d_query}, f.log_sum_exp, dots, f.scale, static_cast<int>(f.query_heads()), order});
}

}  // namespace burnish::gpu
