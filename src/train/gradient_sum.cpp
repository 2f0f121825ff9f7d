#include "train/gradient_sum.h"

#include <algorithm>
#include <optional>

#include "core/error.h"

namespace burnish {

GradientSum::GradientSum(Device& device, Ranks& ranks, const Decoder& decoder, const Optimizer& optimizer)
    : device_(device), ranks_(ranks), decoder_(decoder), parameters_(decoder.parameters()), optimizer_(optimizer) {
  Bucket* bucket = nullptr;
  std::optional<int> layer;
  int64_t end = 0;
  for (const Parameter& parameter : parameters_.all()) {
    if (!parameter.gradient) continue;
    if (parameter.site.layer != layer) {
      layer = parameter.site.layer;
      if (layers_.contains(*layer)) fail("the parameters of layer {} do not lie together", *layer);
      bucket = layer == kNoLayer ? &outside_.emplace_back() : &layers_[*layer];
      *bucket = {{end, end}, {parameter.gradient.data, DType::F32, 1}};
    }
    bucket->range.end = end += parameter.gradient.size();
    bucket->gradients.columns = bucket->gradients.stride = bucket->range.size();
  }
}

std::vector<Piece> GradientSum::pieces_of(const Bucket& bucket) const {
  std::vector<Piece> pieces;
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    const Optimizer::Range share = optimizer_.range_of(rank);
    const Optimizer::Range range = bucket.range.within(share);
    if (range.size() == 0) continue;
    const Tensor part = bucket.gradients.slice_columns(range.first - bucket.range.first, range.size());
    void* sum = rank == ranks_.rank() ? optimizer_.gradients().address(0, range.first - share.first) : nullptr;
    pieces.push_back({part.data, part.bytes(), rank, sum});
  }
  return pieces;
}

void GradientSum::start(int64_t passes, bool accumulates) {
  if (!accumulates) device_.run(op::Zero{parameters_.gradients()});
  if (!parameters_.has_windows() && !decoder_.has_store()) {
    quiet_passes_ = std::max<int64_t>(0, passes - 1);
    rounds_left_ = 1;
    return;
  }
  if (parameters_.has_windows() && optimizer_.gradients().columns > 0) device_.run(op::Zero{optimizer_.gradients()});
  rounds_left_ = static_cast<int64_t>(ranks_.maximum(static_cast<double>(passes)));
}

/// The owner starts from the sum of the earlier rounds, so that the reduction's result can replace that.
void GradientSum::before_layer(int layer) {
  if (!parameters_.has_windows() || !layers_.contains(layer)) return;
  ranks_.wait(sent_[layer % 2]);
  const Bucket& bucket = layers_.at(layer);
  device_.run(op::Zero{bucket.gradients});
  for (const Piece& piece : pieces_of(bucket)) {
    if (piece.home == nullptr) continue;
    device_.backend().start_transfer(piece.home, piece.data, piece.bytes);
    device_.backend().await_transfers();
  }
}

void GradientSum::after_layer(int layer) {
  if (ranks_.is_alone()) return;
  ranks_.check();
  if (quiet_passes_ == 0 && layers_.contains(layer))
    sent_[layer % 2] = ranks_.start_reduce(pieces_of(layers_.at(layer)));
  if (layer == 0) --(quiet_passes_ > 0 ? quiet_passes_ : rounds_left_);
}

void GradientSum::finish() {
  if (ranks_.is_alone()) return;
  quiet_passes_ = 0;
  while (rounds_left_ > 0) decoder_.pass_without_tokens(this);
  Ranks::Ticket last = std::ranges::max(sent_);
  for (const Bucket& bucket : outside_) last = ranks_.start_reduce(pieces_of(bucket));
  ranks_.wait(last);
}

}  // namespace burnish
