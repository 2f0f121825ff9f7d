#include "data/dataset.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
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

int64_t Dataset::largest_image() const {
  int64_t most = 0;
  for (int64_t i = 0; i < size(); ++i) {
    for (const PlacedImage& image : (*this)[i].images.all) most = std::max(most, image.grid.tokens());
  }
  return most;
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

}  // namespace burnish
