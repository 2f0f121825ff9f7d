#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/sample.h"

namespace burnish {

/// Where a row stands in the user's data.
struct RowOrigin {
  std::string file;
  int64_t line = 0;

  /// "file:line".
  std::string text() const;
};

/// Tokenised samples, stored end to end. Adding a sample ends the life of earlier views.
class Dataset {
 public:
  void add(Sample sample, const RowOrigin& origin);

  int64_t size() const { return static_cast<int64_t>(entries_.size()); }
  bool empty() const { return entries_.empty(); }
  Sample operator[](int64_t index) const;
  RowOrigin origin(int64_t index) const;

  int64_t tokens() const { return static_cast<int64_t>(input_ids_.size()); }
  int64_t trained_tokens() const;
  std::vector<int64_t> lengths() const;

  /// A copy of the samples at `indices`, in that order.
  Dataset select(std::span<const int64_t> indices) const;

 private:
  struct Entry {
    size_t first;
    size_t length;
    size_t file;
    int64_t line;
  };

  std::vector<int32_t> input_ids_;
  std::vector<int32_t> labels_;
  std::vector<Entry> entries_;
  std::vector<std::string> files_;
};

struct DatasetSplit {
  Dataset train;
  Dataset validation;
};

/// Holds out samples chosen by `seed`: the share `val_set_size` of them, rounded up, or that many if it is above 1.
/// Both parts keep the source order. Refuses a size that leaves nothing to train on.
DatasetSplit split_for_validation(Dataset samples, double val_set_size, uint64_t seed);

}  // namespace burnish
