#pragma once

#include <cstdint>

namespace burnish {

/// The learning rate: a rise from zero over the warm-up, and then a curve to the last step.
struct Schedule {
  enum class Curve : uint8_t { Cosine, Linear, Constant };

  Curve curve = Curve::Cosine;
  double peak_rate = 0;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;
  double final_ratio = 0;  ///< The cosine ends at this share of the peak,
  double decay_share = 1;  ///< after this share of the run, and stays there.
  bool quadratic_warmup = false;
  /// If the run was extended, the step at which it had ended. The rate climbs back to the curve from there.
  int64_t earlier_end = 0;

  /// The rate of update number `step`, counting from 1. With any warm-up, the first is zero.
  double rate(int64_t step) const;
};

}  // namespace burnish
