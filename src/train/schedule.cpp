#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace burnish {

double Schedule::rate(int64_t step) const {
  const auto done = static_cast<double>(step - 1);
  if (done < warmup_steps) {
    const double share = done / warmup_steps;
    return peak_rate * (quadratic_warmup ? share * share : share);
  }
  const auto decay_end = static_cast<int64_t>(static_cast<double>(total_steps) * decay_share);
  const double progress = std::min(1.0, (done - warmup_steps) / std::max<int64_t>(1, decay_end - warmup_steps));
  if (curve == Curve::Cosine)
    return peak_rate * ((1 - final_ratio) * (0.5 * (1 + std::cos(std::numbers::pi * progress))) + final_ratio);
  return curve == Curve::Linear ? peak_rate * (1 - progress) : peak_rate;
}

}  // namespace burnish
