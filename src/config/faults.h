#pragma once

#include <functional>
#include <vector>

#include "burnish/error.h"

namespace burnish {

/// Gathers the faults of parts of a config that do not depend on each other, so that one run shows them all.
class Faults {
 public:
  /// False if `check` throws an InputError, which is kept.
  bool passes(const std::function<void()>& check);

  /// Throws one InputError with a line for each, if there are any. A single fault keeps its parts and its code.
  void refuse_any() const;

 private:
  std::string lines() const;

  std::vector<InputError> errors_;
};

}  // namespace burnish
