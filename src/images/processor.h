// What transformers' processor does with a model's images, as far as the bytes that the tower's patches are cut from.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <variant>

#include "core/image.h"
#include "images/image_file.h"
#include "images/options.h"
#include "images/resize.h"

namespace burnish {

/// How an image appears among a text's tokens, with the ids in config.json. In the rendered text, each `marker` becomes
///   padding, begin, the placeholders, end, padding
/// before the text is tokenised, since the padding's newlines merge with their neighbours.
struct ImageTokens {
  int32_t marker = 0;  ///< What the chat template writes once for each image.
  int32_t placeholder = 0;
  int32_t begin = 0;
  int32_t end = 0;
  bool template_writes_ends = false;  ///< It writes `begin` and `end` itself, so a marker becomes placeholders alone.
  std::string padding{};

  bool operator==(const ImageTokens&) const = default;
};

/// The rules that give an image its size. All end at whole tokens.
namespace sizing {

/// The nearest size, scaled into a range of areas in pixels.
struct Nearest {
  int64_t least_pixels = 0;
  int64_t most_pixels = 0;

  bool operator==(const Nearest&) const = default;
};

/// One grid, whatever the image's shape.
struct Fixed {
  ImageGrid grid;

  bool operator==(const Fixed&) const = default;
};

/// Scaled up or down to as many tokens as its shape allows.
struct Budget {
  int64_t tokens = 0;

  bool operator==(const Budget&) const = default;
};

using Rule = std::variant<Nearest, Fixed, Budget>;

}  // namespace sizing

/// Plain data, which threads may share. Each `name` starts the message of an InputError.
struct ImageProcessor {
  ImageOptions options{};
  sizing::Rule rule{};
  Resampling resampling = Resampling::Bicubic;
  int32_t token_side = 0;  ///< In pixels. It must be the tower's.
  /// For each channel: value = (byte / 255 - mean) / deviation. These are the values of transformers' `pixel_values`,
  /// so Gemma 4's 2x - 1, which its tower applies, is not in them.
  std::array<float, 3> mean{};
  std::array<float, 3> deviation{};
  ImageTokens tokens{};

  /// From the folder's config.json, and its processor_config.json or preprocessor_config.json. It refuses a model
  /// whose images Burnish cannot prepare, and a setting that changes pixels and is not understood.
  static ImageProcessor read(const std::filesystem::path& folder, const ImageOptions& options = {});

  /// For an image of this size, as image_size gives it. It refuses a shape that the model cannot take.
  ImageGrid grid(ImageSize size, std::string_view name) const;

  /// A file's content, decoded and resized to fill its grid.
  RgbImage pixels(std::string_view bytes, std::string_view name) const;

  /// No grid has more. Qwen's published limit is 16,384, so plan from the images themselves where they are known.
  int64_t most_tokens() const;

  /// A hash of all that decides grids, pixels and tokens, in hexadecimal.
  std::string fingerprint() const;

  /// Of a file's content as this processor prepares it.
  ImageKey key(std::string_view bytes) const;

  bool operator==(const ImageProcessor&) const = default;
};

}  // namespace burnish
