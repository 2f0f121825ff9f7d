#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace burnish {

double Schedule::rate(int64_t step) const {
  const auto done = static_cast<double>(step - 1);
  if (done < warmup_steps) return peak_rate * (done / warmup_steps);
  const double progress = std::min(1.0, (done - warmup_steps) / std::max<int64_t>(1, total_steps - warmup_steps));
  if (curve == Curve::Cosine) return peak_rate * (0.5 * (1 + std::cos(std::numbers::pi * progress)));
  return curve == Curve::Linear ? peak_rate * (1 - progress) : peak_rate;
}

}  // namespace burnish
