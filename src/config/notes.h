#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/run_config.h"

namespace burnish {

/// Keys that have no effect, gathered by reason.
class Notes {
 public:
  void add(std::string_view key, std::string_view reason);

  /// As one notice, if there are any.
  void report(const std::string& file, const Notify& notify) const;

 private:
  struct Note {
    std::string keys;
    std::string reason;
  };
  std::vector<Note> notes_;
};

/// Notes the keys that are honoured, but have nothing to act on in this run or give way to another. Those that are
/// part of a run's identity go back to their defaults.
void settle_idle_keys(RunConfig& config, Notes& notes);

}  // namespace burnish
