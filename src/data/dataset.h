#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/sample.h"

namespace burnish {

class SampleFile;
struct SampleRecord;

/// Tokenised samples. They lie in mapped files, which copies share; a Dataset itself holds 8 bytes for each.
class Dataset {
 public:
  /// Adds the samples of the file that are kept.
  void append(std::shared_ptr<const SampleFile> file);

  int64_t size() const { return static_cast<int64_t>(entries_.size()); }
  bool empty() const { return entries_.empty(); }
  Sample operator[](int64_t index) const;
  RowOrigin origin(int64_t index) const;
  /// Which call of `append` brought the sample, counted from 0.
  size_t part_of(int64_t index) const { return entries_.at(index).file; }

  /// What is known of a sample without reading its tokens.
  const SampleRecord& record(int64_t index) const;

  int64_t tokens() const;
  int64_t trained_tokens() const;
  /// In tokens. 0 if there is no image.
  int64_t largest_image() const;
  /// For a pair, that of its longer side.
  std::vector<int64_t> lengths() const;

  /// The samples at `indices`, in that order.
  Dataset select(std::span<const int64_t> indices) const;

 private:
  struct Entry {
    uint32_t file;
    uint32_t record;
  };

  std::vector<std::shared_ptr<const SampleFile>> files_;
  std::vector<Entry> entries_;
};

struct DatasetSplit {
  Dataset train;
  Dataset validation;
};

}  // namespace burnish
