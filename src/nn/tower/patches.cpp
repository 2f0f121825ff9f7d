#include "nn/tower/patches.h"

#include <array>

#include "core/arithmetic.h"
#include "core/error.h"

namespace burnish {
namespace {

constexpr int64_t kChannels = 3;
constexpr int64_t kLevels = 256;

/// Values are only moved, so `Bits` is any type of their size.
template <typename Bits>
void write_patches(const PatchSpec& spec, ImageGrid grid, const RgbImage& image, DType dtype, Bits* row) {
  std::array<float, kChannels * kLevels> exact{};
  for (int64_t channel = 0; channel < kChannels; ++channel) {
    for (int64_t level = 0; level < kLevels; ++level)
      exact[channel * kLevels + level] =
          (static_cast<float>(level) / 255 - spec.mean[channel]) / spec.deviation[channel];
  }
  std::array<Bits, kChannels * kLevels> values{};
  convert_values(exact.data(), DType::F32, values.data(), dtype, std::ssize(exact));

  const int64_t area = spec.side * spec.side;
  const int64_t pixel_step = spec.channels_last ? kChannels : 1;
  const int64_t channel_step = spec.channels_last ? 1 : spec.frames * area;
  for (const PatchPlace place : patch_places(spec, grid)) {
    for (int64_t y = 0; y < spec.side; ++y) {
      const uint8_t* line =
          &image.bytes[((place.row * spec.side + y) * image.width + place.column * spec.side) * kChannels];
      for (int64_t channel = 0; channel < kChannels; ++channel) {
        for (int64_t frame = 0; frame < spec.frames; ++frame) {
          Bits* out = row + channel * channel_step + frame * area + y * spec.side * pixel_step;
          for (int64_t x = 0; x < spec.side; ++x)
            out[x * pixel_step] = values[channel * kLevels + line[x * kChannels + channel]];
        }
      }
    }
    row += padded_patch_values(spec);
  }
}

}  // namespace

std::vector<PatchPlace> patch_places(const PatchSpec& spec, ImageGrid grid) {
  const auto merged = static_cast<int32_t>(spec.merged);
  std::vector<PatchPlace> places;
  places.reserve(grid.tokens() * spec.per_token());
  for (int32_t token = 0; token < grid.tokens(); ++token) {
    for (int32_t patch = 0; patch < merged * merged; ++patch)
      places.push_back(
          {token / grid.columns * merged + patch / merged, token % grid.columns * merged + patch % merged});
  }
  return places;
}

int64_t padded_patch_values(const PatchSpec& spec) { return round_up(spec.values(), 8); }

std::vector<std::byte> cut_into_patches(const PatchSpec& spec, ImageGrid grid, const RgbImage& image, DType dtype) {
  if (image.height != grid.rows * spec.token_side() || image.width != grid.columns * spec.token_side()) {
    fail("an image of {}x{} pixels does not fill {}x{} tokens of {} pixels", image.width, image.height, grid.columns,
         grid.rows, spec.token_side());
  }
  std::vector<std::byte> bytes(grid.tokens() * spec.per_token() * padded_patch_values(spec) * size_of(dtype));
  if (dtype == DType::F32) {
    write_patches(spec, grid, image, dtype, reinterpret_cast<uint32_t*>(bytes.data()));
  } else {
    write_patches(spec, grid, image, dtype, reinterpret_cast<uint16_t*>(bytes.data()));
  }
  return bytes;
}

}  // namespace burnish
