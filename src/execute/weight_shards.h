#pragma once

#include <array>
#include <span>
#include <vector>

#include "execute/plan.h"
#include "nn/decoder.h"
#include "ranks/ranks.h"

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

}  // namespace burnish
