// Checkpoints whose matrices are E4M3 codes, with a scale for each block, row or matrix. transformers calls that method
// `fp8`, and it is also one of compressed-tensors' formats.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "families/family.h"
#include "weights/quantizer.h"

namespace burnish {

/// What `quantization_config` says of such a checkpoint.
struct Fp8Layout {
  /// 0 if a scale serves a whole row or matrix.
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  /// The projections that should be codes. The tensors have the last word.
  std::vector<QuantizedSpec> projections;
};

/// Whether a `quantization_config` is for read_fp8_layout to judge.
bool names_fp8_method(const JsonField& config);

/// Nothing for another method. `tensors` has the checkpoint's names if they are known yet. Throws an InputError for a
/// variant whose values are not code times scale.
std::optional<Fp8Layout> read_fp8_layout(const JsonField& config, const DecoderSpec& decoder,
                                         std::span<const std::string> tensors, std::span<const Rename> other_names);

/// Gives each tensor of codes its scales, which then leave the table. So do the scales of activations, since Burnish
/// does not round those. Throws an InputError for scales that are missing or misshapen.
void join_scales(Safetensors& file, const Fp8Layout& layout);

/// The format in which op::Decode gives exactly the values of these pieces of a matrix, if there is one.
std::optional<op::Quantization> fp8_format_of(std::span<const StoredTensor* const> pieces);

/// Copies their codes, and repeats the scales for each row.
QuantizedMatrix read_fp8_codes(std::span<const StoredTensor* const> pieces, const op::Quantization& format);

/// What a frozen base holds as codes: the `wanted` projections and those `in_fp8`, which stay so unless they are wanted
/// in fewer bits.
std::vector<QuantizedSpec> with_fp8_codes(std::vector<QuantizedSpec> wanted, std::span<const QuantizedSpec> in_fp8);

}  // namespace burnish
