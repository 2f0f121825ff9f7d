// Two passes, each a weighted sum in fixed point that is rounded to bytes. Any other order of the floating-point steps
// would round some weight differently from Pillow.
#include "images/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

namespace burnish {
namespace {

constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

struct Filter {
  double radius;
  double (*weight)(double distance);  ///< For a distance from 0 up to the radius.
};

double triangle(double x) { return 1 - x; }

/// Keys' kernel with a = -0.5.
double cubic(double x) { return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5; }

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double lanczos(double x) { return sinc(x) * sinc(x / 3); }

Filter filter_for(Resampling resampling) {
  if (resampling == Resampling::Bilinear) return {1, triangle};
  return resampling == Resampling::Bicubic ? Filter{2, cubic} : Filter{3, lanczos};
}

/// An output's inputs along one axis.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

std::vector<Taps> taps_for(int32_t inputs, int32_t outputs, const Filter& filter) {
  const double scale = static_cast<double>(inputs) / outputs;
  const double stretch = std::max(scale, 1.0);  // Shrinking widens the filter, so that every input counts.
  const double reach = filter.radius * stretch;
  std::vector<Taps> all(outputs);
  std::vector<double> weights;
  for (int32_t i = 0; i < outputs; ++i) {
    const double centre = (i + 0.5) * scale;
    const auto first = std::max(static_cast<int32_t>(std::trunc(centre - reach + 0.5)), 0);
    const auto end = std::min(static_cast<int32_t>(std::trunc(centre + reach + 0.5)), inputs);
    weights.clear();
    double sum = 0;
    for (int32_t j = first; j < end; ++j) {
      const double distance = std::abs((j - centre + 0.5) * (1 / stretch));
      sum += weights.emplace_back(distance < filter.radius ? filter.weight(distance) : 0);
    }
    all[i].first = first;
    all[i].weights.reserve(weights.size());
    for (const double weight : weights)
      all[i].weights.push_back(static_cast<int32_t>(std::lround(weight / sum * (1 << kFractionBits))));
  }
  return all;
}

uint8_t to_byte(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

RgbImage black_image(int32_t height, int32_t width) {
  return {height, width, std::vector<uint8_t>(int64_t{height} * width * 3)};
}

RgbImage with_width(RgbImage image, int32_t width, const Filter& filter) {
  if (width == image.width) return image;
  const std::vector<Taps> columns = taps_for(image.width, width, filter);
  RgbImage result = black_image(image.height, width);
  uint8_t* out = result.bytes.data();
  for (int64_t y = 0; y < image.height; ++y) {
    const uint8_t* row = &image.bytes[y * image.width * 3];
    for (const Taps& taps : columns) {
      const uint8_t* in = row + taps.first * 3;
      int32_t red = kHalf;
      int32_t green = kHalf;
      int32_t blue = kHalf;
      for (const int32_t weight : taps.weights) {
        red += *in++ * weight;
        green += *in++ * weight;
        blue += *in++ * weight;
      }
      *out++ = to_byte(red);
      *out++ = to_byte(green);
      *out++ = to_byte(blue);
    }
  }
  return result;
}

/// Sums kCount bytes of a row with those below them. A fixed count lets the compiler use vectors.
template <int64_t kCount>
void sum_rows(const uint8_t* in, int64_t row_bytes, std::span<const int32_t> weights, uint8_t* out) {
  std::array<int32_t, kCount> sums;
  sums.fill(kHalf);
  for (const int32_t weight : weights) {
    for (int64_t i = 0; i < kCount; ++i) sums[i] += in[i] * weight;
    in += row_bytes;
  }
  for (int64_t i = 0; i < kCount; ++i) out[i] = to_byte(sums[i]);
}

RgbImage with_height(RgbImage image, int32_t height, const Filter& filter) {
  if (height == image.height) return image;
  constexpr int64_t kBlock = 48;
  const int64_t row_bytes = int64_t{image.width} * 3;
  RgbImage result = black_image(height, image.width);
  uint8_t* out = result.bytes.data();
  for (const Taps& taps : taps_for(image.height, height, filter)) {
    const uint8_t* in = &image.bytes[taps.first * row_bytes];
    int64_t i = 0;
    for (; i + kBlock <= row_bytes; i += kBlock) sum_rows<kBlock>(in + i, row_bytes, taps.weights, out + i);
    for (; i < row_bytes; ++i) sum_rows<1>(in + i, row_bytes, taps.weights, out + i);
    out += row_bytes;
  }
  return result;
}

/// As Python rounds: a tie goes to the even number.
int32_t rounded(double value) { return static_cast<int32_t>(std::nearbyint(value)); }

}  // namespace

RgbImage resize(RgbImage image, ImageSize size, Resampling resampling) {
  const Filter filter = filter_for(resampling);
  return with_height(with_width(std::move(image), size.width, filter), size.height, filter);
}

RgbImage fit_within(RgbImage image, ImageSize size, Resampling resampling) {
  const double height = image.height;
  const double width = image.width;
  ImageSize inner = size;
  if (width / height > static_cast<double>(size.width) / size.height) {
    inner.height = std::max(rounded(height / width * size.width), 1);
  } else {
    inner.width = std::max(rounded(width / height * size.height), 1);
  }
  const RgbImage fitted = resize(std::move(image), inner, resampling);
  const int64_t top = rounded((size.height - inner.height) / 2.0);
  const int64_t left = rounded((size.width - inner.width) / 2.0);
  RgbImage result = black_image(size.height, size.width);
  for (int64_t y = 0; y < inner.height; ++y) {
    std::copy_n(&fitted.bytes[y * inner.width * 3], inner.width * 3,
                &result.bytes[((top + y) * size.width + left) * 3]);
  }
  return result;
}

}  // namespace burnish
