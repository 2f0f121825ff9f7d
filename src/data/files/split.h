// The setting `split`, as the `datasets` library reads it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/options.h"

namespace burnish {

/// One term of a sum such as "train[:20%]+test".
struct SplitPart {
  /// One end of a slice, such as 500, -500 or 20%.
  struct Bound {
    int64_t value = 0;
    bool is_percent = false;
  };

  std::string text;
  std::string name;  ///< Empty if the config names no split.
  std::optional<Bound> first;
  std::optional<Bound> end;
};

std::vector<SplitPart> parse_split(const DatasetOptions& dataset);

/// The rows that a slice and `shards` select, by their number among those of all the split's files.
class RowSelection {
 public:
  /// Counting takes a pass over the files, so `count_rows` is called only if the total matters.
  RowSelection(const SplitPart& part, const DatasetOptions& dataset, const std::function<int64_t()>& count_rows);

  bool has(int64_t row) const { return row >= first_ && row < end_ && (in_shard_.empty() || in_shard_[row - first_]); }

  /// No row from here on is selected.
  int64_t end() const { return end_; }

 private:
  int64_t first_ = 0;
  int64_t end_ = 0;
  std::vector<bool> in_shard_;
};

}  // namespace burnish
