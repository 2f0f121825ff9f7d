#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <vector>

#include "families/bitsandbytes.h"
#include "families/model_config.h"
#include "families/stored_parameters.h"

namespace burnish {

/// A pretrained model's safetensors files, known to hold exactly what its config calls for.
class BaseWeights {
 public:
  /// Allocates nothing for the weights. Throws an InputError for a tensor that is missing, misshapen or left over.
  BaseWeights(const std::filesystem::path& folder, const ModelConfig& config);

  const Safetensors& file() const { return stored_.file(); }

  /// The projections that the files hold as codes.
  std::vector<QuantizedSpec> quantized() const;

  /// Writes every parameter but the adapters', in its own type. `quantized` is that of their ModelSpec. The host holds
  /// the codes of one matrix at a time, and otherwise a few megabytes.
  void load(const Parameters& parameters, Backend& backend, std::span<const QuantizedSpec> quantized = {},
            int threads = 1) const;

  /// Writes only those of the model's own parameters that are trained.
  void load_trained(const Parameters& parameters, Backend& backend) const;

  const StoredTensor& tensor_of(const Parameter& parameter) const { return stored_.at(parameter.site, parameter.role); }

  /// Those of `tokens` that the model was never trained on, so that their embedding is all zero; sorted.
  std::vector<int32_t> untrained_tokens(std::span<const int32_t> tokens) const;

 private:
  StoredParameters stored_;
  std::map<Site, PackedMatrix> packed_;
};

}  // namespace burnish
