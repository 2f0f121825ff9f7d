// Which type each matrix of a file gets. The rules for the k-quants are those of llama-quantize without an importance
// matrix.
#pragma once

#include <span>
#include <string_view>

#include "weights/gguf/architecture.h"

namespace burnish::gguf {

struct Quantization {
  std::string_view name;
  Type type;      ///< Of most matrices.
  int file_type;  ///< llama.cpp's number for such a file.
};

/// The most exact first.
std::span<const Quantization> quantizations();

/// Gives a type to each of the file's tensors that has none.
void choose_types(const Quantization& quantization, const Architecture& architecture, const DecoderSpec& decoder,
                  File& file);

}  // namespace burnish::gguf
