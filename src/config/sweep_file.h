// A file of settings to try, in Axolotl's form. docs/sweeps.md describes it.
#pragma once

#include <string>
#include <vector>

#include "burnish/config.h"
#include "config/setting.h"

namespace burnish {

inline constexpr size_t kMostSweepRuns = 64;

struct Combination {
  std::string name;  ///< Such as "learning_rate=1e-3,lora_r=8". It has a `=`, is safe as a folder's, and depends on
                     ///< nothing else.
  std::vector<Override> overrides;
};

/// All of them, with the last key changing fastest. Throws an InputError for a file of another form, a combination that
/// comes twice, or too many.
std::vector<Combination> combinations_of(const Setting& sweep);

}  // namespace burnish
