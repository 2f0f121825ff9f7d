#include "execute/generation_sizes.h"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "ops/backend.h"

namespace burnish {

// The texts shrink more slowly than the pages, since most end early, and a text takes its pages only as it grows.
GenerationSizes sizes_for(const GenerationDemand& demand, double share, const DeviceInfo& device) {
  constexpr int64_t kLeastPassTokens = 128;
  constexpr int64_t kMostPassTokens = 8192;
  constexpr int64_t kMostHeldTokens = int64_t{1} << 30;  // Their places are int32.
  const auto part = [](int64_t whole, double factor) { return std::llround(static_cast<double>(whole) * factor); };
  const int64_t texts =
      std::clamp<int64_t>(std::min(demand.texts, kMostHeldTokens / demand.longest), 1, kMostTextsAtOnce);
  const int64_t mean = demand.mean > 0 ? std::min(demand.mean, demand.longest) : demand.longest;
  const int64_t pass_tokens = std::min(device.best_pass_tokens, kMostPassTokens);

  GenerationSizes sizes{.longest = demand.longest, .texts = std::max<int64_t>(1, part(texts, std::sqrt(share)))};
  sizes.pages = std::max<int64_t>(part(texts * ceil_div(mean, op::kPageTokens), share),
                                  ceil_div(demand.longest, op::kPageTokens));
  sizes.pass_tokens =
      std::max({kLeastPassTokens, sizes.texts + demand.largest_image, int64_t{part(pass_tokens, std::sqrt(share))}});
  sizes.pass_tokens = std::min(sizes.pass_tokens, sizes.texts * sizes.longest);
  return sizes;
}

// A group shares its prompt's full pages. Each text has the last one to itself, and is admitted with one to spare.
GenerationDemand demand_of_groups(int64_t texts, int64_t group, int64_t prompt_tokens, int64_t new_tokens) {
  return {.texts = texts,
          .longest = prompt_tokens + new_tokens,
          .mean = ceil_div(prompt_tokens, std::min(group, texts)) + new_tokens + 2 * op::kPageTokens};
}

int64_t best_texts_at_once(const DeviceInfo& device) { return device.total_memory > 0 ? 256 : 64; }

}  // namespace burnish
