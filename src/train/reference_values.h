#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "execute/executor.h"

namespace burnish {

/// All that a model trains, as it was when this was made, in the host's memory. It stands in for a second model on the
/// device, where turning the adapters off would not give the one that a run began with.
class ReferenceValues {
 public:
  explicit ReferenceValues(Executor& model);

  /// Runs `work` while these values and the model's have changed places. The model is prepared for it, and again after.
  void lend_to(Executor& model, const std::function<void()>& work);

 private:
  void swap_with(Executor& model);

  std::vector<std::vector<std::byte>> values_;  ///< For each trained parameter.
};

}  // namespace burnish
