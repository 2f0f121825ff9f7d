// Attention's forward on the matrix units, with a running softmax so that scores never reach memory. Each wave has rows
// of its own in the span. A step's values arrive during the product with its keys, and the next keys during the rest.
#include "backends/gpu/running_softmax.h"

namespace burnish::gpu {
namespace {

template <int Size, bool LooksAhead>
struct ForwardKernel {
  static constexpr int kWaves = 4;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kRowTiles = Size <= 128 ? 2 : 1;  // As many as the registers hold.
  static constexpr int kWaveRows = kRowTiles * kTile;
  static constexpr int kSpanRows = kWaves * kWaveRows;
  /// With one stage, the mask that looks ahead leaves registers for only half the scores.
  static constexpr int kStep = kStreamStages > 1 ? 64 : std::max((LooksAhead ? 2048 : 4096) / Size, kTile);

  struct Shared {
    SharedMatrix<kSpanRows, Size> queries;
    SharedMatrix<kStep, Size> keys;
    SharedMatrix<kStep, Size> values;
  };

  op::Attention op;

  static BURNISH_DEVICE void await_copies() {
    commit_copies();
    wait_for_copies<0>();
    barrier();  // It also shows that every wave has finished with the matrix that is fetched next.
  }

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int size = static_cast<int>(op.head_size);
    const int window = static_cast<int>(op.window);
    const int heads = static_cast<int>(op.query.columns) / size;
    const int head = block_index() % heads;
    const int key_head = head / (heads / (static_cast<int>(op.key.columns) / size));
    // A sample's last spans have the most keys, so they start first.
    const Span span = span_in_slot(op.offsets, (block_count() - 1 - block_index()) / heads, kSpanRows);
    if (span.first >= span.length) return;
    const Lookahead lookahead = Lookahead::of<LooksAhead>(op.ahead, span);
    const KeySteps steps = KeySteps::of(span, kSpanRows, window, kStep, lookahead);
    fetch_head<kWaves>(shared.queries, op.query, span, span.first, head, size);
    fetch_head<kWaves>(shared.keys, op.key, span, steps.begin, key_head, size);

    const int own_row = wave_index() * kWaveRows;
    const int first = span.first + own_row;
    const Reach reach = Reach::of_queries(lookahead, first, kWaveRows);
    const auto queries = [&](int i, int k) {
      return load_left(shared.queries.at(own_row + i * kTile, k * kTile), shared.queries.kStride);
    };
    RunningSoftmax<kRowTiles> softmax(op, head);
    Tile output[kRowTiles][Size / kTile] = {};
    for (int step = 0; step < steps.count; ++step) {
      const Region region{first, kWaveRows, steps.begin + step * kStep, kStep, window, reach};
      const bool is_seen = !region.is_hidden() && first < span.length;
      await_copies();
      fetch_head<kWaves>(shared.values, op.value, span, region.first_key, key_head, size);
      Tile scores[kRowTiles][kStep / kTile] = {};
      if (is_seen) add_scores(scores, queries, shared.keys);
      await_copies();
      if (step + 1 < steps.count)
        fetch_head<kWaves>(shared.keys, op.key, span, region.first_key + kStep, key_head, size);
      if (!is_seen) continue;
      softmax.take_in(scores, region);
      softmax.rescale(output);
      add_weighted(output, scores, shared.values);
    }
    softmax.finish(output, at<float>(op.log_sum_exp, head, span.sample_start + first), span.length - first);
    store_rows<LooksAhead>(output, op.output, span, first, head * size, size);
  }
};

}  // namespace

void tiled_attention(const Call& call, const op::Attention& op) {
  with_head_size(op, [&]<int Size>() {
    with_lookahead(op.ahead, [&]<bool LooksAhead>() {
      using Kernel = ForwardKernel<Size, LooksAhead>;
      launch_tiled(call, slot_count(op, Kernel::kSpanRows) * op.query_heads(), Kernel{op});
    });
  });
}

}  // namespace burnish::gpu
