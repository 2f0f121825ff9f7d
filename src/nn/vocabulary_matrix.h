#pragma once

#include <vector>

#include "nn/context.h"

namespace burnish {

/// A row for each token: the embedding or the head.
struct VocabularyMatrix {
  /// Consecutive tokens whose rows are trained.
  struct TrainedRows {
    int64_t first = 0;
    Tensor gradient;
    Tensor value;  ///< fp32. Absent if these are all the rows, and so an ordinary parameter.
  };

  Tensor weight;
  std::vector<TrainedRows> trained;

  VocabularyMatrix(const BuildContext& context, Path path);

  /// Writes the trained rows into the matrix, or with `starts` takes their values from it.
  void stage(Device& device, bool starts) const;
};

}  // namespace burnish
