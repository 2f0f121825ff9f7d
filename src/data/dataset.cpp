#include "data/dataset.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "data/sample_file.h"

namespace burnish {

void Dataset::append(std::shared_ptr<const SampleFile> file) {
  const std::span<const SampleRecord> records = file->records();
  for (size_t index = 0; index < records.size(); ++index) {
    if (records[index].is_kept()) entries_.push_back({narrow<uint32_t>(files_.size()), narrow<uint32_t>(index)});
  }
  files_.push_back(std::move(file));
}

const SampleRecord& Dataset::record(int64_t index) const {
  const Entry entry = entries_.at(index);
  return files_[entry.file]->records()[entry.record];
}

Sample Dataset::operator[](int64_t index) const { return files_[entries_.at(index).file]->sample(record(index)); }

RowOrigin Dataset::origin(int64_t index) const { return files_[entries_.at(index).file]->origin(record(index)); }

int64_t Dataset::tokens() const {
  int64_t count = 0;
  for (int64_t i = 0; i < size(); ++i) count += record(i).length;
  return count;
}

int64_t Dataset::trained_tokens() const {
  int64_t count = 0;
  for (int64_t i = 0; i < size(); ++i) count += record(i).trained_tokens;
  return count;
}

std::vector<int64_t> Dataset::lengths() const {
  std::vector<int64_t> result(entries_.size());
  for (int64_t i = 0; i < size(); ++i) result[i] = record(i).sequence_length();
  return result;
}

Dataset Dataset::select(std::span<const int64_t> indices) const {
  Dataset result;
  result.files_ = files_;
  result.entries_.reserve(indices.size());
  for (const int64_t index : indices) result.entries_.push_back(entries_.at(index));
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
