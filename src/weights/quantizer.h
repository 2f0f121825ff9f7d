// Block-wise quantisation on the host, in bitsandbytes' layout.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/safetensors.h"
#include "nn/parameters.h"

namespace burnish {

/// NF4 for 4 bits, and 256 evenly spaced values for 8, whose scales are never nested.
constexpr op::Quantization quantization_in(int bits, bool nested = true) {
  return {.bits = bits, .block_size = 64, .nested = nested && bits == 4};
}

/// Every projection in that format. bitsandbytes leaves experts alone unless it is told otherwise.
std::vector<QuantizedSpec> all_projections_in(const op::Quantization& format, const DecoderSpec& decoder,
                                              bool with_experts = false);

/// A flattened matrix. ops/quantized.h says what its parts mean.
struct QuantizedMatrix {
  op::Quantization format;
  std::vector<uint8_t> codes;
  std::vector<float> code_values;
  std::vector<float> scales;  ///< Unless they are nested, and the four below hold them.
  std::vector<uint8_t> scale_codes;
  std::vector<float> scale_values;
  std::vector<float> scale_scales;
  float scale_offset = 0;

  /// What the parameter of that role holds.
  std::span<const std::byte> bytes_of(Role role) const;

  /// Fills `values`, starting with value number `first`.
  void decode(int64_t first, std::span<float> values) const;
};

/// `tensor` lies in a mapped file, and `format` comes from quantization_in. The result does not depend on `threads`,
/// and none of the tensor stays resident. Throws an InputError if a value is not finite.
QuantizedMatrix quantize(const StoredTensor& tensor, const op::Quantization& format, int threads);

/// The same for a matrix in pieces of one size, as experts are stored.
QuantizedMatrix quantize(std::span<const StoredTensor* const> pieces, const op::Quantization& format, int threads);

}  // namespace burnish
