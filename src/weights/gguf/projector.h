// llama.cpp's projector file, "mmproj": a vision tower and all that follows it, up to the decoder's width.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "images/processor.h"
#include "weights/gguf/architecture.h"

namespace burnish::gguf {

/// One of the towers that llama.cpp computes. The names are those of a chain's modules, in the order of its steps.
struct ProjectorType {
  std::string_view name;
  std::span<const std::string_view> ends;  ///< Those of the stem, and then of the projector.
  std::span<const std::string_view> layer{};
  double theta = 0;              ///< It is fixed.
  int64_t frames = 1;            ///< Likewise.
  int64_t merged = 0;            ///< Likewise, unless it is 0.
  bool rescales_pixels = false;  ///< It takes 2 x - 1 after the file's mean and deviation.
  bool is_convolution = true;    ///< Of the first product. Otherwise it is a plain matrix.
  std::string_view fault{};      ///< Advice on builds of llama.cpp that get it wrong.
};

/// Of the decoder's tower. Throws an InputError for one that llama.cpp would compute differently.
const ProjectorType& projector_type_of(const Architecture& architecture, const DecoderSpec& decoder);

/// Given a projector, Ollama 0.24 runs the model in an old llama.cpp, which lacks the newer families and
/// aborts on Qwen3-VL.
bool ollama_takes_projector(const Architecture& architecture);

/// The `--image-min-tokens` and `--image-max-tokens` with which llama.cpp sizes images most as the processor does.
/// Nothing if all have one size.
std::optional<std::array<int64_t, 2>> token_limits_of(const ImageProcessor& processor);

void describe_projector(const ProjectorType& type, const DecoderSpec& decoder, const ImageProcessor& processor,
                        File& file);

}  // namespace burnish::gguf
