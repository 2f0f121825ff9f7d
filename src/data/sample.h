#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace burnish {

/// The label of a token that is not trained.
inline constexpr int32_t kMaskedLabel = -100;

/// A view of one tokenised sample. Labels are not shifted: position i - 1 is trained to predict labels[i], so
/// labels[0] never counts.
struct Sample {
  std::span<const int32_t> input_ids;
  std::span<const int32_t> labels;

  int64_t length() const { return static_cast<int64_t>(input_ids.size()); }

  int64_t trained_tokens() const {
    int64_t count = 0;
    for (size_t i = 1; i < labels.size(); ++i) count += labels[i] != kMaskedLabel ? 1 : 0;
    return count;
  }
};

/// Where a row stands in the user's data.
struct RowOrigin {
  std::string file;
  int64_t line = 0;

  std::string text() const { return file + ':' + std::to_string(line); }
};

/// Whether a sample is kept, and if not, why.
enum class Fate : int32_t { Kept, Truncated, TooLong, TooShort, NothingToTrain, Duplicate };

}  // namespace burnish
