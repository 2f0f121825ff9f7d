#pragma once

#include "burnish/commands.h"
#include "session/session.h"

namespace burnish {

inline constexpr uint64_t kBenchSeed = 42;

/// The model that a benchmark's options describe.
class RandomWeights final : public WeightSource {
 public:
  RandomWeights(const BenchOptions& options, DType dtype);

  /// Of a picture of 640 x 480. Empty without `--images`.
  ImageGrid image_grid() const { return grid_; }

  ModelSpec spec(DType /*dtype*/) const override { return spec_; }
  void load_into(Trainer& trainer, int threads) override;

 private:
  ModelSpec spec_;
  ImageGrid grid_;
};

}  // namespace burnish
