#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "families/model_config.h"
#include "families/stored_parameters.h"

namespace burnish {

/// A pretrained model's safetensors files, known to hold exactly what its config calls for.
class BaseWeights {
 public:
  /// Allocates nothing for the weights. Throws an InputError for a tensor that is missing, misshapen or left over.
  BaseWeights(const std::filesystem::path& folder, const ModelConfig& config);

  /// Writes every parameter but the adapters', in its own type. It needs a few megabytes of host memory.
  void load(const Parameters& parameters, Backend& backend) const;

  /// Those of `tokens` that the model was never trained on, so that their embedding is all zero; sorted.
  std::vector<int32_t> untrained_tokens(std::span<const int32_t> tokens) const;

 private:
  StoredParameters stored_;
};

}  // namespace burnish
