#include "train/rate_rules.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include <fmt/core.h>

namespace burnish {
namespace {

/// At a steady rate, noise adds up with the root of the steps, and repeated samples are learned by heart.
double divisor_for(int64_t steps, double epochs, const RateScaling& scaling) {
  return std::max({1.0, std::sqrt(static_cast<double>(steps) / scaling.short_steps), epochs});
}

double to_two_digits(double rate) {
  const std::string digits = fmt::format("{:.1e}", rate);
  std::from_chars(digits.data(), digits.data() + digits.size(), rate);
  return rate;
}

}  // namespace

std::optional<double> rate_of_least_loss(double first, double untrained, const RateTrial& loss_at) {
  // Losses within this share are alike. Where training gains nothing, the rate thus stops falling once it is harmless.
  constexpr double kAlike = 0.005;
  std::map<int, double> losses;  // By doublings of `first`.
  const auto loss_of = [&](int doublings) {
    if (!losses.contains(doublings)) losses[doublings] = loss_at(std::ldexp(first, doublings));
    return losses[doublings];
  };
  const auto may_try = [&] { return std::ssize(losses) < kMostRateTrials; };
  const auto is_harmful = [&](int doublings) { return loss_of(doublings) > untrained * (1 + kAlike); };

  int best = 0;
  while (loss_of(best) < untrained && may_try() && loss_of(best + 1) < loss_of(best)) ++best;
  while (best <= 0 && may_try() && (loss_of(best - 1) < loss_of(best) * (1 - kAlike) || is_harmful(best))) --best;
  if (is_harmful(best)) return std::nullopt;
  if (losses.contains(best + 1) && is_harmful(best + 1)) return std::ldexp(first, best - 1);  // Keep off the cliff.

  double shift = 0;
  if (losses.contains(best - 1) && losses.contains(best + 1)) {
    const double below = losses[best - 1] - losses[best];
    const double above = losses[best + 1] - losses[best];
    if (below + above > 0 && std::isfinite(below)) shift = std::max(-1.0, (below - above) / (below + above) / 2);
  }
  return std::ldexp(first, best) * std::exp2(shift);
}

std::optional<double> rate_of_drift(double first, double limit, const RateTrial& drift_at) {
  constexpr double kNear = 1.5;
  constexpr double kLongestStride = 4;
  std::optional<double> within_limit;
  double rate = first;
  for (int trial = 0; trial < kMostRateTrials; ++trial) {
    const double factor = limit / drift_at(rate);
    if (factor >= 1 / kNear && factor <= kNear) return rate * factor;
    if (factor > 1) within_limit = rate;
    rate *= std::clamp(factor, 1 / kLongestStride, kLongestStride);
  }
  return within_limit;
}

double rate_for_run(double of_trials, const RateScaling& scaling, const Schedule& schedule, double epochs) {
  double rate = of_trials * (schedule.warmup_steps > 1 ? scaling.gain : 1);
  rate /= divisor_for(schedule.total_steps, epochs, scaling);
  // A schedule that ends above zero gets the same mean rate.
  rate /= 1 + (schedule.curve == Schedule::Curve::Constant ? 1 : schedule.final_ratio);
  return to_two_digits(rate);
}

double rate_for_longer_run(double rate, const RateScaling& scaling, int64_t steps, int64_t more_steps,
                           int64_t steps_per_epoch) {
  const auto divisor = [&](int64_t count) {
    return divisor_for(count, static_cast<double>(count) / static_cast<double>(steps_per_epoch), scaling);
  };
  return to_two_digits(rate * divisor(steps) / divisor(more_steps));
}

}  // namespace burnish
