#include "data/held_out.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "core/error.h"
#include "core/random.h"
#include "data/duplicates.h"
#include "data/source.h"

namespace burnish {
namespace {

int64_t count_held_out(double val_set_size, int64_t samples) {
  const auto total = static_cast<double>(samples);
  // Without the margin, 0.07 of 100 would be 8: the product rounds to just above 7.
  const double wanted = val_set_size > 1 ? std::floor(val_set_size) : std::ceil(val_set_size * total * (1 - 1e-12));
  const bool leaves_both_parts = wanted >= 1 && wanted < total;
  if (!leaves_both_parts) {
    refuse("`val_set_size: {}` would hold out {} of the {} samples; lower it, or set it to 0", val_set_size, wanted,
           samples);
  }
  return static_cast<int64_t>(wanted);
}

using NamedSource = std::pair<std::string, std::string>;  ///< A file or a split, and the slice of it.

/// What an entry names outright, rather than by a pattern, a folder or a default.
std::set<NamedSource> named_sources(const DatasetOptions& dataset) {
  const size_t bracket = std::min(dataset.split.find('['), dataset.split.size());
  const std::string slice = dataset.split.substr(bracket);
  std::set<NamedSource> sources;
  for (const std::filesystem::path& file : named_files_of(dataset))
    sources.emplace(fmt::format("{} {}", file.string(), fmt::join(dataset.names, " ")), slice);
  if (sources.empty() && bracket > 0)
    sources.emplace(fmt::format("{} {}", dataset.path.string(), dataset.split.substr(0, bracket)), slice);
  return sources;
}

/// For each test entry, whether it asks in so many words for data that is trained on.
std::vector<bool> find_deliberate(std::span<const DatasetOptions> test_datasets,
                                  std::span<const DatasetOptions> datasets) {
  std::set<NamedSource> trained;
  for (const DatasetOptions& dataset : datasets) trained.merge(named_sources(dataset));
  std::vector<bool> deliberate;
  for (const DatasetOptions& dataset : test_datasets) {
    deliberate.push_back(std::ranges::any_of(named_sources(dataset), [&](const NamedSource& source) {
      return trained.contains(source) || trained.contains({source.first, ""});
    }));
  }
  return deliberate;
}

}  // namespace

DatasetSplit split_for_validation(Dataset samples, double val_set_size, std::optional<uint64_t> seed, bool may_repeat) {
  if (val_set_size == 0) return {.train = std::move(samples)};
  const int64_t total = samples.size();
  const int64_t wanted = count_held_out(val_set_size, total);
  std::vector<int64_t> original(total);
  std::iota(original.begin(), original.end(), 0);
  const std::vector<int64_t> order = seed ? random_permutation(random_key(*seed, RandomUse::DataSplit), total)
                                          : std::vector(original.rbegin(), original.rend());
  if (!may_repeat) {
    for (const Repeat repeat : find_duplicates(samples)) original[repeat.index] = repeat.original;
  }
  std::vector<int64_t> copies(total);
  for (const int64_t first : original) ++copies[first];

  std::vector<bool> is_held_out(total);
  int64_t held_out = 0;
  for (const int64_t most_copies : {int64_t{1}, total}) {
    for (const int64_t index : order) {
      const int64_t first = original[index];
      if (held_out >= wanted || is_held_out[first] || copies[first] > std::min(most_copies, total - held_out - 1))
        continue;
      is_held_out[first] = true;
      held_out += copies[first];
    }
  }
  if (held_out == 0)
    refuse("all {} samples are the same, so none can be held out; set `val_set_size` to 0, or add others", total);
  std::vector<int64_t> train;
  std::vector<int64_t> validation;
  for (int64_t index = 0; index < total; ++index) (is_held_out[original[index]] ? validation : train).push_back(index);
  return {.train = samples.select(train), .validation = samples.select(validation)};
}

void drop_trained_samples(LoadedData& test, std::span<const DatasetOptions> test_datasets, const Dataset& training,
                          std::span<const DatasetOptions> datasets) {
  const std::vector<bool> is_deliberate = find_deliberate(test_datasets, datasets);
  std::vector<Repeat> repeats = find_shared(test.samples, training);
  std::erase_if(repeats, [&](Repeat repeat) { return is_deliberate[test.entry_of(repeat.index)]; });
  if (std::ssize(repeats) == test.samples.size()) {
    refuse(
        "{}: every sample of `test_datasets` is also trained on, as {} is in {}; give it other data, or use "
        "`val_set_size` instead",
        test_datasets.front().source, test.samples.origin(0).text(), training.origin(repeats.front().original).text());
  }
  test.drop(repeats, Fate::Trained);
}

}  // namespace burnish
