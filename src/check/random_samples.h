#pragma once

#include <span>
#include <vector>

#include "core/random.h"
#include "core/sample.h"

namespace burnish {

/// Samples of random tokens, every one a target.
class RandomSamples {
 public:
  RandomSamples(std::span<const int64_t> lengths, int64_t vocabulary) : vocabulary_(vocabulary) {
    rows_.reserve(lengths.size());
    for (const int64_t length : lengths) {
      const std::vector<int32_t>& row = rows_.emplace_back(length);
      samples_.push_back({row, row});
    }
    draw(0);
  }
  RandomSamples(const RandomSamples&) = delete;
  RandomSamples& operator=(const RandomSamples&) = delete;

  /// Replaces the tokens by those of this key.
  void draw(uint64_t key) {
    uint64_t index = 0;
    for (std::vector<int32_t>& row : rows_) {
      for (int32_t& id : row) id = static_cast<int32_t>(random_bits(key, index++) % vocabulary_);
    }
  }

  std::span<const Sample> all() const { return samples_; }

 private:
  int64_t vocabulary_;
  std::vector<std::vector<int32_t>> rows_;
  std::vector<Sample> samples_;
};

}  // namespace burnish
