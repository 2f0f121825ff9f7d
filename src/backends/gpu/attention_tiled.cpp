// Attention's forward on the matrix units, with a running softmax so that scores never reach memory.
#include "backends/gpu/running_softmax.h"

namespace burnish::gpu {
namespace {

template <int Size>
struct ForwardKernel {
  static constexpr int kWaves = 4;
  static constexpr int kMaxThreads = kWaves * kWaveLanes;
  static constexpr int kRowTiles = Size <= 128 ? 2 : 1;  // As many as the registers hold.
  static constexpr int kSpanRows = kWaves * kRowTiles * kTile;
  static constexpr int kParts = 1;

  struct Shared {
    SharedMatrix<kSpanRows, Size> query;
    StreamStep<Size> stages[kStreamStages];
  };

  op::Attention op;

  BURNISH_DEVICE void operator()(Shared& shared) const {
    const int size = static_cast<int>(op.head_size);
    const int heads = static_cast<int>(op.query.columns) / size;
    const int head = block_index() % heads;
    // A sample's last spans have the most keys, so they start first.
    const Span span = span_in_slot(op.offsets, (block_count() - 1 - block_index()) / heads, kSpanRows);
    if (span.first >= span.length) return;
    fetch_head<kWaves>(shared.query, op.query, span, span.first, head, size);

    RunningSoftmax<kRowTiles> softmax(op, head);
    Tile output[kRowTiles][Size / kTile] = {};
    const int key_head = head / (heads / (static_cast<int>(op.key.columns) / size));
    stream_keys<kWaves, kSpanRows>(shared.stages, op, span, key_head,
                                   [&](const Region& region, StreamStep<Size>& stage) {
                                     Tile scores[kRowTiles][StreamStep<Size>::kTiles] = {};
                                     add_scores(scores, shared.query, stage.first);
                                     softmax.take_in(scores, region);
                                     softmax.rescale(output);
                                     add_weighted(output, scores, stage.second);
                                   });

    const int first = span.first + wave_index() * kRowTiles * kTile;
    softmax.finish(output, at<float>(op.log_sum_exp, head, span.sample_start + first), span.length - first);
    store_rows(output, op.output, span, first, head * size, size);
  }
};

}  // namespace

void tiled_attention(const Call& call, const op::Attention& op) {
  launch_for_head_size<ForwardKernel>(call, op, op.query_heads(), op);
}

}  // namespace burnish::gpu
