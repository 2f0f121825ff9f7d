#include "data/duplicates.h"

#include <algorithm>
#include <utility>

#include "data/sample_file.h"

namespace burnish {

std::vector<Repeat> find_shared(const Dataset& samples, const Dataset& originals) {
  std::vector<std::pair<SampleHash, int64_t>> by_hash(originals.size());
  for (int64_t i = 0; i < originals.size(); ++i) by_hash[i] = {originals.record(i).hash, i};
  std::ranges::sort(by_hash);

  std::vector<Repeat> repeats;
  for (int64_t index = 0; index < samples.size(); ++index) {
    const SampleHash& hash = samples.record(index).hash;
    const auto first = std::ranges::lower_bound(by_hash, std::pair(hash, int64_t{0}));
    if (first != by_hash.end() && first->first == hash) repeats.push_back({.index = index, .original = first->second});
  }
  return repeats;
}

std::vector<Repeat> find_duplicates(const Dataset& samples) {
  std::vector<Repeat> repeats = find_shared(samples, samples);
  std::erase_if(repeats, [](Repeat repeat) { return repeat.index == repeat.original; });
  return repeats;
}

}  // namespace burnish
