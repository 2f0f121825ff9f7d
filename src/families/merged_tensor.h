#pragma once

#include <optional>
#include <string>

#include "families/bitsandbytes.h"
#include "families/peft_changes.h"

namespace burnish {

/// One tensor of a merged model, and how it comes from the base's and the adapter's.
struct MergedTensor {
  std::string name;
  Shape shape;
  DType dtype = DType::F32;
  const StoredTensor* base = nullptr;
  std::optional<PackedMatrix> packed;          ///< If `base` holds its codes.
  std::optional<op::Quantization> rounded_to;  ///< If `base` is to be quantised and decoded first.
  TensorChange change;

  /// Computes in fp32, a few megabytes at a time, and rounds once. Throws an InputError for a result that is not
  /// finite.
  void write_values(OutputFile& file, int threads) const;
};

}  // namespace burnish
