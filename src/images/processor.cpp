// The floating-point steps are those of transformers, in its order, so that a size at a boundary falls the same way.
#include "images/processor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "platform/hash.h"

namespace burnish {
namespace {

/// Of the longer side to the shorter, under sizing::Nearest.
constexpr int32_t kMaxRatio = 200;

ImageGrid grid_of(double rows, double columns) { return {static_cast<int32_t>(rows), static_cast<int32_t>(columns)}; }

ImageGrid grid_for(const sizing::Nearest& rule, ImageSize size, double side, std::string_view name) {
  const double height = size.height;
  const double width = size.width;
  if (std::max(height, width) > kMaxRatio * std::min(height, width)) {
    refuse(
        "{}: has {} x {} pixels, and this model takes no image that is over {} times as long as it is wide; crop or "
        "pad it",
        name, size.width, size.height, kMaxRatio);
  }
  const ImageGrid nearest = grid_of(std::nearbyint(height / side), std::nearbyint(width / side));  // Ties to even.
  const double area = static_cast<double>(nearest.tokens()) * side * side;
  if (const auto most = static_cast<double>(rule.most_pixels); area > most) {
    const double shrink = std::sqrt(height * width / most);
    return grid_of(std::max(std::floor(height / shrink / side), 1.0), std::max(std::floor(width / shrink / side), 1.0));
  }
  if (const auto least = static_cast<double>(rule.least_pixels); area < least) {
    const double grow = std::sqrt(least / (height * width));
    return grid_of(std::ceil(height * grow / side), std::ceil(width * grow / side));
  }
  return nearest;
}

ImageGrid grid_for(const sizing::Fixed& rule, ImageSize /*size*/, double /*side*/, std::string_view /*name*/) {
  return rule.grid;
}

ImageGrid grid_for(const sizing::Budget& rule, ImageSize size, double side, std::string_view /*name*/) {
  const auto tokens = static_cast<double>(rule.tokens);
  const double height = size.height;
  const double width = size.width;
  const double scale = std::sqrt(tokens * side * side / (height * width));
  const ImageGrid grid = grid_of(std::floor(scale * height / side), std::floor(scale * width / side));
  if (grid.rows == 0) return grid_of(1, std::min(std::floor(width / height), tokens));
  if (grid.columns == 0) return grid_of(std::min(std::floor(height / width), tokens), 1);
  return grid;
}

int64_t most_tokens_for(const sizing::Nearest& rule, double side) {
  const double most = static_cast<double>(rule.most_pixels) / (side * side);
  const double least = static_cast<double>(rule.least_pixels) / (side * side);
  // A thin image keeps one row however far it shrinks, so it can pass the limit.
  double tokens = std::max({most, std::sqrt(most * kMaxRatio), 1.0});
  // So can one that grows, since both sides are rounded up. With so many rows, it was more than rows - 1 high.
  for (int rows = 1; rows <= std::sqrt(least) + 1; ++rows) {
    const double height = std::max(rows - 1.0, std::sqrt(least / kMaxRatio));
    tokens = std::max(tokens, rows * (std::floor(least / height) + 1));
  }
  return static_cast<int64_t>(tokens);
}

int64_t most_tokens_for(const sizing::Fixed& rule, double /*side*/) { return rule.grid.tokens(); }
int64_t most_tokens_for(const sizing::Budget& rule, double /*side*/) { return rule.tokens; }

std::string describe(const sizing::Nearest& rule) {
  return fmt::format("nearest {} {}", rule.least_pixels, rule.most_pixels);
}
std::string describe(const sizing::Fixed& rule) {
  return fmt::format("fixed {} {}", rule.grid.rows, rule.grid.columns);
}
std::string describe(const sizing::Budget& rule) { return fmt::format("budget {}", rule.tokens); }

}  // namespace

ImageGrid ImageProcessor::grid(ImageSize size, std::string_view name) const {
  return std::visit([&](const auto& one) { return grid_for(one, options.size.value_or(size), token_side, name); },
                    rule);
}

RgbImage ImageProcessor::pixels(std::string_view bytes, std::string_view name) const {
  RgbImage image = decode_image(bytes, name);
  const auto [rows, columns] = grid({image.height, image.width}, name);
  if (options.size)
    image = (options.keeps_shape ? fit_within : resize)(std::move(image), *options.size, options.resampling);
  return resize(std::move(image), {rows * token_side, columns * token_side}, resampling);
}

int64_t ImageProcessor::most_tokens() const {
  if (options.size) return grid(*options.size, "image_size").tokens();
  return std::visit([&](const auto& one) { return most_tokens_for(one, token_side); }, rule);
}

std::string ImageProcessor::fingerprint() const {
  constexpr int kVersion = 1;  // Raise it when a file would give other pixels than before.
  // A new member does not compile until it is named here. The settings in processor_kwargs count by what they became.
  const auto& [first_step, sizes, filter, side, means, deviations, ids] = *this;
  const auto& [processor_kwargs, size, keeps_shape, first_filter] = first_step;
  const auto& [marker, placeholder, begin, end, template_writes_ends, padding] = ids;
  std::string text = fmt::format("{} {} {} {} [{}] [{}] {} {} {} {} {} [{}]", kVersion,
                                 std::visit([](const auto& one) { return describe(one); }, sizes),
                                 static_cast<int>(filter), side, fmt::join(means, " "), fmt::join(deviations, " "),
                                 marker, placeholder, begin, end, template_writes_ends, padding);
  if (size) text += fmt::format(" {} {} {} {}", size->height, size->width, keeps_shape, static_cast<int>(first_filter));
  return hash_of(text);
}

ImageKey ImageProcessor::key(std::string_view bytes) const { return hash_of_pair(fingerprint(), bytes); }

}  // namespace burnish
