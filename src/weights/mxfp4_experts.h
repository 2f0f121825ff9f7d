// Experts as gpt-oss is published.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "io/safetensors.h"
#include "nn/parameters.h"

namespace burnish {

/// One projection of a layer's experts in MXFP4. Its matrices are [outputs, inputs], the transposes of the dense ones.
class Mxfp4Experts {
 public:
  static bool can_hold(const DecoderSpec& decoder);

  /// Nothing if the file holds the tensor `name` in another way. Throws an InputError for a part that is missing or
  /// misshapen.
  static std::optional<Mxfp4Experts> find(const Safetensors& file, const std::string& name, const DecoderSpec& decoder,
                                          Site site);

  /// Whether `name` would be that of codes or exponents.
  static bool is_part(std::string_view name);

  const StoredTensor& codes() const { return *codes_; }
  const StoredTensor& exponents() const { return *exponents_; }

  /// Fills `values` with whole rows of the dense [experts * inputs, outputs], from `first_row`.
  void decode(int64_t first_row, std::span<float> values) const;

 private:
  const StoredTensor* codes_ = nullptr;
  const StoredTensor* exponents_ = nullptr;
  Projection shape_;
};

}  // namespace burnish
