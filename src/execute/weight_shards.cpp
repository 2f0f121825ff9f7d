#include "execute/weight_shards.h"

#include <algorithm>
#include <utility>

#include "core/arithmetic.h"

namespace burnish {

WeightShards::WeightShards(Device& device, Ranks& ranks, const Decoder& decoder, Share share)
    : backend_(device.backend()), ranks_(ranks), decoder_(decoder), share_(share) {
  for (int layer = 0; layer < decoder.layers(); ++layer)  // The first slice is the largest.
    kept_.push_back(device.arena().push_bytes(std::ssize(slice_of(layer, 0))).data());
}

std::span<std::byte> WeightShards::slice_of(int layer, int rank) const {
  const std::span<std::byte> memory = decoder_.memory_of(layer);
  const size_t bytes = round_up(ceil_div(memory.size(), share_.count), kAlignment);
  const size_t first = std::min(rank * bytes, memory.size());
  return memory.subspan(first, std::min(bytes, memory.size() - first));
}

void WeightShards::start_gather(int layer) {
  if (layer < 0 || layer >= decoder_.layers() || windows_[layer % 2].layer == layer) return;
  std::vector<Piece> pieces;
  for (int rank = 0; rank < share_.count; ++rank) {
    const std::span<std::byte> slice = slice_of(layer, rank);
    if (!slice.empty())
      pieces.push_back({slice.data(), std::ssize(slice), rank, rank == share_.index ? kept_[layer] : nullptr});
  }
  windows_[layer % 2] = {layer, ranks_.start_broadcast(std::move(pieces))};
}

void WeightShards::fetch(int layer, int next) {
  start_gather(layer);
  start_gather(next);
  ranks_.wait(windows_[layer % 2].arrival);
}

void WeightShards::keep(int layer) {
  windows_[layer % 2].layer = layer;
  const std::span<std::byte> slice = slice_of(layer, share_.index);
  if (slice.empty()) return;
  backend_.start_transfer(slice.data(), kept_[layer], std::ssize(slice));
  backend_.await_transfers();
}

}  // namespace burnish
