// Finds samples with the same ids, labels and images.
#pragma once

#include <cstdint>
#include <vector>

#include "data/dataset.h"

namespace burnish {

struct Repeat {
  int64_t index = 0;
  int64_t original = 0;  ///< The first sample that equals it.
};

/// The samples that equal an earlier one, in order.
std::vector<Repeat> find_duplicates(const Dataset& samples);

/// The samples that equal one of `originals`, in order.
std::vector<Repeat> find_shared(const Dataset& samples, const Dataset& originals);

}  // namespace burnish
