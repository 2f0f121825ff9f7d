#include "data/dataset.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/random.h"

namespace burnish {

std::string RowOrigin::text() const { return fmt::format("{}:{}", file, line); }

void Dataset::add(Sample sample, const RowOrigin& origin) {
  if (sample.labels.size() != sample.input_ids.size()) fail("{}: a sample needs one label for each id", origin.text());
  if (files_.empty() || files_.back() != origin.file) files_.push_back(origin.file);
  entries_.push_back(
      {.first = input_ids_.size(), .length = sample.input_ids.size(), .file = files_.size() - 1, .line = origin.line});
  input_ids_.insert(input_ids_.end(), sample.input_ids.begin(), sample.input_ids.end());
  labels_.insert(labels_.end(), sample.labels.begin(), sample.labels.end());
}

Sample Dataset::operator[](int64_t index) const {
  const Entry& entry = entries_.at(index);
  return {.input_ids = std::span(input_ids_).subspan(entry.first, entry.length),
          .labels = std::span(labels_).subspan(entry.first, entry.length)};
}

RowOrigin Dataset::origin(int64_t index) const {
  const Entry& entry = entries_.at(index);
  return {.file = files_[entry.file], .line = entry.line};
}

int64_t Dataset::trained_tokens() const {
  int64_t count = 0;
  for (int64_t i = 0; i < size(); ++i) count += (*this)[i].trained_tokens();
  return count;
}

std::vector<int64_t> Dataset::lengths() const {
  std::vector<int64_t> result;
  result.reserve(entries_.size());
  for (const Entry& entry : entries_) result.push_back(static_cast<int64_t>(entry.length));
  return result;
}

Dataset Dataset::select(std::span<const int64_t> indices) const {
  Dataset result;
  for (const int64_t index : indices) result.add((*this)[index], origin(index));
  return result;
}

DatasetSplit split_for_validation(Dataset samples, double val_set_size, uint64_t seed) {
  if (val_set_size == 0) return {.train = std::move(samples)};
  const auto total = static_cast<double>(samples.size());
  // Without the margin, 0.07 of 100 would be 8: the product rounds to just above 7.
  const double wanted = val_set_size > 1 ? std::floor(val_set_size) : std::ceil(val_set_size * total * (1 - 1e-12));
  const bool leaves_both_parts = wanted >= 1 && wanted < total;
  if (!leaves_both_parts) {
    refuse("`val_set_size: {}` would hold out {} of the {} samples; lower it, or set it to 0", val_set_size, wanted,
           samples.size());
  }
  std::vector<int64_t> order = random_permutation(random_key(seed, RandomUse::DataSplit), samples.size());
  const std::span held_out = std::span(order).first(static_cast<size_t>(wanted));
  const std::span rest = std::span(order).subspan(held_out.size());
  std::ranges::sort(held_out);
  std::ranges::sort(rest);
  return {.train = samples.select(rest), .validation = samples.select(held_out)};
}

}  // namespace burnish
