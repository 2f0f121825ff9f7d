// Attention's forward on the matrix units, with a running softmax so that scores never reach memory.
#include "backends/gpu/attention_tiles.h"

namespace burnish::gpu {
namespace {

template <int Size>
struct ForwardKernel {
  static constexpr int kMaxThreads = kAttentionThreads;
  static constexpr int kRowTiles = Size <= 128 ? 2 : 1;  // As many as the registers hold.
  static constexpr int kSpanRows = kAttentionGroups * kRowTiles * kTile;
  static constexpr int kParts = 1;
  static constexpr int kSlots = kRowTiles * Tile::kSlots;

  struct Shared {
    SharedMatrix<kSpanRows, Size> query;
    StreamStep<Size> stages[2];
  };

  op::Attention op;

  BURNISH_DEVICE void operator()() const {
    auto& shared = *reinterpret_cast<Shared*>(shared_memory());
    const int heads = static_cast<int>(op.query.columns) / Size;
    const int head = block_index() % heads;
    // A sample's last spans have the most keys, so they start first.
    const Span span = span_in_slot(op.offsets, (block_count() - 1 - block_index()) / heads, kSpanRows);
    if (span.first >= span.length) return;
    fetch_head(shared.query, op.query, span, span.first, head);

    const float scale = op.scale * kLog2E;
    Tile output[kRowTiles][Size / kTile] = {};
    float largest[kSlots];   // Of the scores so far, in units of log 2.
    float sum[kSlots] = {};  // This lane's share.
    BURNISH_UNROLL
    for (float& value : largest) value = -FLT_MAX;

    const int key_head = head / (heads / (static_cast<int>(op.key.columns) / Size));
    stream_keys<kSpanRows>(shared.stages, op, span, key_head, [&](const Region& region, StreamStep<Size>& stage) {
      Tile scores[kRowTiles][StreamStep<Size>::kTiles] = {};
      add_scores(scores, shared.query, stage.first);
      for_each_value(scores, [&](float& score, Element /*e*/) { score *= scale; });
      if (region.is_partly_hidden()) {
        for_each_value(scores, [&](float& score, Element e) {
          if (!sees(region.first_query + e.row, region.first_key + e.column, region.window)) score = -INFINITY;
        });
      }
      float kept[kSlots];
      BURNISH_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) kept[slot] = largest[slot];
      for_each_value(scores, [&](float& score, Element e) { largest[e.slot] = fmaxf(largest[e.slot], score); });
      BURNISH_UNROLL
      for (int slot = 0; slot < kSlots; ++slot) {
        largest[slot] = lane_reduce(largest[slot], Max{}, Tile::kRowLanes);
        kept[slot] = fast_exp2(kept[slot] - largest[slot]);
        sum[slot] *= kept[slot];
      }
      for_each_value(scores, [&](float& score, Element e) {
        score = fast_exp2(score - largest[e.slot]);
        sum[e.slot] += score;
      });
      for_each_value(output, [&](float& value, Element e) { value *= kept[e.slot]; });
      add_weighted(output, scores, stage.second);
    });

    const int first = span.first + group_index() * kRowTiles * kTile;
    BURNISH_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      sum[slot] = lane_reduce(sum[slot], Add{}, Tile::kRowLanes);
      if (const int position = first + row_of_slot(slot);
          position < span.length && lane_index() % Tile::kRowLanes == 0) {
        *at<float>(op.log_sum_exp, head, span.sample_start + position) = largest[slot] / kLog2E + logf(sum[slot]);
      }
      sum[slot] = fast_reciprocal(sum[slot]);
    }
    for_each_value(output, [&](float& value, Element e) { value *= sum[e.slot]; });
    store_rows(output, op.output, span, first, head * Size);
  }
};

}  // namespace

void tiled_attention(const Call& call, const op::Attention& op) {
  launch_for_head_size<ForwardKernel>(call.stream(), op, op.query_heads(), op);
}

}  // namespace burnish::gpu
