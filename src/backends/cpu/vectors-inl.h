// Vectors of floats. Highway compiles each kernel file once for each instruction set, and this guard lets it in again.
#if defined(BURNISH_CPU_VECTORS) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_CPU_VECTORS
#undef BURNISH_CPU_VECTORS
#else
#define BURNISH_CPU_VECTORS
#endif

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numbers>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of_lanes(Vector vector) { return hn::GetLane(hn::SumOfLanes(Floats(), vector)); }
HWY_INLINE float max_of_lanes(Vector vector) { return hn::GetLane(hn::MaxOfLanes(Floats(), vector)); }

/// Touches at most `count` values, so that one loop covers a row and its ragged end. Other lanes get `padding`.
HWY_INLINE Vector load(const float* from, int64_t count = kLanes, float padding = 0) {
  if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(Floats(), from);
  float lanes[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : padding;
  return hn::LoadU(Floats(), lanes);
}

HWY_INLINE void store(Vector vector, float* to, int64_t count = kLanes) {
  if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(vector, Floats(), to);
  float lanes[kLanes];
  hn::StoreU(vector, Floats(), lanes);
  for (int64_t i = 0; i < count; ++i) to[i] = lanes[i];
}

HWY_INLINE float dot(const float* left, const float* right, int64_t count) {
  Vector sum = splat(0);
  for (int64_t i = 0; i < count; i += kLanes)
    sum = hn::MulAdd(load(left + i, count - i), load(right + i, count - i), sum);
  return sum_of_lanes(sum);
}

/// e^x for x below 88. NaN stays NaN. Results below e^-64 are zero: callers add them to values near one, and products
/// of such numbers would be subnormal, which many processors compute slowly.
HWY_INLINE Vector exp(Vector x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves n + 127, the exponent of 2^n, in the low bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector n = rounded - rounder;
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
  constexpr float kShortLn2 = 0x1.63p-1F;  // So few bits that its product with n is exact.
  const Vector r =
      hn::NegMulAdd(n, splat(static_cast<float>(std::numbers::ln2 - kShortLn2)), hn::NegMulAdd(n, splat(kShortLn2), x));

  // With |r| below 0.35, the terms that Taylor's series leaves out are below 1e-8.
  Vector series = hn::MulAdd(splat(1.0F / 5040), r, splat(1.0F / 720));
  series = hn::MulAdd(series, r, splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(1.0F / 2));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));
  return hn::IfThenZeroElse(x < splat(-64), series * power);
}

struct Activated {
  Vector value;
  Vector slope;
};

HWY_INLINE Activated sigmoid(Vector z) {
  // The sigmoids of |z| and -|z|. Neither overflows, and neither is a difference of close numbers.
  const Vector e = exp(hn::Neg(hn::Abs(z)));
  const Vector high = splat(1) / (splat(1) + e);
  const Vector low = e * high;
  return {hn::IfThenElse(z < splat(0), low, high), high * low};
}

/// x * sigmoid(z), where z depends on x with this slope.
HWY_INLINE Activated times_sigmoid(Vector x, Vector z, Vector z_slope) {
  const Activated s = sigmoid(z);
  return {x * s.value, hn::MulAdd(s.slope * x, z_slope, s.value)};
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
