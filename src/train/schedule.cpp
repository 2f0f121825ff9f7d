#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace burnish {
namespace {

double rate_on_curve(const Schedule& schedule, int64_t step) {
  const auto done = static_cast<double>(step - 1);
  const auto warmup = static_cast<double>(schedule.warmup_steps);
  const double peak = schedule.peak_rate;
  if (done < warmup) {
    const double share = done / warmup;
    return peak * (schedule.quadratic_warmup ? share * share : share);
  }
  const double decay_end = std::floor(static_cast<double>(schedule.total_steps) * schedule.decay_share);
  const double progress = std::min(1.0, (done - warmup) / std::max(1.0, decay_end - warmup));
  const double floor = schedule.final_ratio;
  if (schedule.curve == Schedule::Curve::Cosine)
    return peak * ((1 - floor) * (0.5 * (1 + std::cos(std::numbers::pi * progress))) + floor);
  return schedule.curve == Schedule::Curve::Linear ? peak * (1 - progress) : peak;
}

}  // namespace

double Schedule::rate(int64_t step) const {
  const double on_curve = rate_on_curve(*this, step);
  const int64_t climb = std::min(warmup_steps, (total_steps - earlier_end) / 2);
  const int64_t climbed = step - earlier_end;
  if (earlier_end == 0 || curve == Curve::Constant || climbed >= climb) return on_curve;
  return std::lerp(peak_rate * final_ratio, on_curve, static_cast<double>(climbed) / static_cast<double>(climb));
}

}  // namespace burnish
