#include "data/duplicates.h"

#include <algorithm>
#include <utility>

#include "data/sample_file.h"

namespace burnish {

std::vector<Repeat> find_shared(const Dataset& samples, const Dataset& originals) {
  std::vector<std::pair<uint64_t, int64_t>> by_hash(originals.size());
  for (int64_t i = 0; i < originals.size(); ++i) by_hash[i] = {originals.record(i).hash, i};
  std::ranges::sort(by_hash);

  std::vector<Repeat> repeats;
  for (int64_t index = 0; index < samples.size(); ++index) {
    const uint64_t hash = samples.record(index).hash;
    auto match = std::ranges::lower_bound(by_hash, std::pair(hash, int64_t{0}));
    for (; match != by_hash.end() && match->first == hash; ++match) {
      if (&samples == &originals && match->second >= index) break;
      const Sample sample = samples[index];
      const Sample other = originals[match->second];
      if (!std::ranges::equal(sample.input_ids, other.input_ids) || !std::ranges::equal(sample.labels, other.labels))
        continue;
      repeats.push_back({.index = index, .original = match->second});
      break;
    }
  }
  return repeats;
}

std::vector<Repeat> find_duplicates(const Dataset& samples) { return find_shared(samples, samples); }

}  // namespace burnish
