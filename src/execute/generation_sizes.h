#pragma once

#include <cstdint>

namespace burnish {

struct DeviceInfo;

inline constexpr int64_t kMostTextsAtOnce = 1024;

/// What a generator would use if there were memory for all of it.
struct GenerationDemand {
  int64_t texts = 1;          ///< At once.
  int64_t longest = 0;        ///< Of a prompt with its answer; 0 for the plan's longest sample.
  int64_t mean = 0;           ///< Likewise; 0 for `longest`.
  int64_t largest_image = 0;  ///< In tokens. A pass takes an image whole.
};

/// The room that a generator has. Any such room serves any number of texts, one after another if need be.
struct GenerationSizes {
  int64_t longest = 0;
  int64_t texts = 0;  ///< At once.
  int64_t pages = 0;  ///< Of keys and values. They hold at least the longest text.
  int64_t pass_tokens = 0;

  bool operator==(const GenerationSizes&) const = default;
  bool is_within(const GenerationSizes& other) const {
    return longest <= other.longest && texts <= other.texts && pages <= other.pages && pass_tokens <= other.pass_tokens;
  }
};

/// Room for a `share` of the demand, which must state its longest text. A share of 0 gives the least that works.
GenerationSizes sizes_for(const GenerationDemand& demand, double share, const DeviceInfo& device);

/// For so many `texts`, of which each `group` continues one prompt.
GenerationDemand demand_of_groups(int64_t texts, int64_t group, int64_t prompt_tokens, int64_t new_tokens);

/// More texts at once than these are hardly faster.
int64_t best_texts_at_once(const DeviceInfo& device);

}  // namespace burnish
