#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/image.h"

namespace burnish {

/// The label of a token that is not trained.
inline constexpr int32_t kMaskedLabel = -100;

/// A view of one tokenised sample. Labels are not shifted: position i - 1 is trained to predict labels[i], so
/// labels[0] never counts.
///
/// A sample of preference data is a chosen sequence and then a rejected one, each a prompt with an answer. They never
/// attend to each other. KTO's samples have only one of the two.
struct Sample {
  std::span<const int32_t> input_ids;
  std::span<const int32_t> labels;
  int64_t rejected_length = 0;
  Images images{};  ///< Those of a pair lie in its prompt, and so at the same positions in both sequences.

  int64_t length() const { return static_cast<int64_t>(input_ids.size()); }
  int64_t chosen_length() const { return length() - rejected_length; }

  /// Only the start of a sequence has images.
  Sample part(int64_t first, int64_t count) const {
    const bool is_start = first == 0 || first == chosen_length();
    return {input_ids.subspan(first, count), labels.subspan(first, count), 0, images.within(is_start ? count : 0)};
  }
  Sample chosen() const { return part(0, chosen_length()); }
  Sample rejected() const { return part(chosen_length(), rejected_length); }

  /// The label that the token at `position` is trained to predict, or kMaskedLabel.
  int32_t target_of(int64_t position) const {
    const int64_t next = position + 1;
    return next < std::ssize(labels) && next != chosen_length() ? labels[next] : kMaskedLabel;
  }

  int64_t trained_tokens() const {
    int64_t count = 0;
    for (int64_t position = 0; position < length(); ++position) count += target_of(position) != kMaskedLabel ? 1 : 0;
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
enum class Fate : int32_t { Kept, Truncated, TooLong, TooShort, NothingToTrain, Duplicate, Trained };

}  // namespace burnish
