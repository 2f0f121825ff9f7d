#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/sample.h"

namespace burnish {

/// Counts things, and names the first few.
class Examples {
 public:
  void add(const std::string& name);

  int64_t count() const { return count_; }

  /// "a.jsonl:2, a.jsonl:5 and 3 more".
  std::string text() const;

 private:
  int64_t count_ = 0;
  std::string names_;
};

/// What became of the rows of a run's data.
struct Audit {
  int64_t sequence_len = 0;
  int64_t min_sample_len = 0;
  int64_t kept = 0;
  int64_t truncated = 0;  ///< Of those kept.
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t images = 0;
  int64_t longest = 0;
  int64_t longest_dropped = 0;
  bool drops_images = false;  ///< A sample that is too long has some.
  std::map<Fate, Examples> dropped;

  /// A line that starts like "7 kept, 3 dropped", then one for each reason, with lines and a remedy. No final newline.
  std::string summary() const;
};

}  // namespace burnish
