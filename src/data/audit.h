#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace burnish {

enum class DropReason : uint8_t { TooLong, TooShort, NothingToTrain };

struct DroppedSample {
  RowOrigin origin;
  DropReason reason = DropReason::TooLong;
  int64_t length = 0;
};

/// What became of the rows of a run's data.
struct Audit {
  int64_t sequence_len = 0;
  int64_t min_sample_len = 0;
  int64_t kept = 0;
  int64_t truncated = 0;  ///< Of those kept.
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t longest = 0;
  std::vector<DroppedSample> dropped;

  /// A line that starts like "7 kept, 3 dropped", then one for each reason, with lines and a remedy. No final newline.
  std::string summary() const;
};

}  // namespace burnish
