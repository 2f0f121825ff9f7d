#pragma once

#include <array>
#include <span>
#include <vector>

#include "nn/decoder.h"
#include "ranks/ranks.h"
#include "train/optimizer.h"

namespace burnish {

/// Each rank keeps an equal slice of every layer's memory, whatever is in it: weights or their codes, staged adapters,
/// norms. The next layer is gathered into the other window while this one runs.
class WeightShards final : public LayerStore {
 public:
  /// Takes room for the slices of `share` from the arena.
  WeightShards(Device& device, Ranks& ranks, const Decoder& decoder, Share share);

  void fetch(int layer, int next) override;
  void keep(int layer) override;

 private:
  struct Window {
    int layer = kNoLayer;
    Ranks::Ticket arrival = 0;
  };

  std::span<std::byte> slice_of(int layer, int rank) const;
  void start_gather(int layer);

  Backend& backend_;
  Ranks& ranks_;
  const Decoder& decoder_;
  Share share_;
  std::vector<std::byte*> kept_;  ///< By layer.
  std::array<Window, 2> windows_;
};

/// Ranks that share their weights must all go through the layers equally often. Before a sweep without backward, this
/// says how many passes without tokens must follow this rank's own.
int64_t idle_passes(Ranks& ranks, const Decoder& decoder, int64_t own_passes);

}  // namespace burnish
