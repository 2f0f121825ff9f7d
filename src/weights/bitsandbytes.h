// Checkpoints that bitsandbytes has quantised to 4 bits.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_field.h"
#include "weights/quantizer.h"

namespace burnish {

/// What config.json's `quantization_config` says to expect. The tensors have the last word.
std::vector<QuantizedSpec> read_quantization_config(const JsonField& config, const DecoderSpec& decoder);

/// A matrix that a checkpoint holds as codes, with its scales and tables in the tensors that extend its name.
class PackedMatrix {
 public:
  /// Nothing if the tensor `name` is an ordinary one. Throws an InputError if the parts do not fit together.
  static std::optional<PackedMatrix> find(const Safetensors& file, const std::string& name);

  /// Whether `name` is that of the scales, tables or description of some such matrix.
  static bool is_part(const Safetensors& file, std::string_view name);

  const op::Quantization& format() const { return format_; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }  ///< Before it was quantised.

  /// The file must still be open.
  QuantizedMatrix read() const;

 private:
  op::Quantization format_;
  Shape shape_;
  DType dtype_ = DType::F32;
  const StoredTensor* codes_ = nullptr;
  const StoredTensor* code_values_ = nullptr;
  const StoredTensor* scales_ = nullptr;
  const StoredTensor* scale_values_ = nullptr;
  const StoredTensor* scale_scales_ = nullptr;
  float scale_offset_ = 0;
};

}  // namespace burnish
