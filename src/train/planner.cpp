#include "train/planner.h"

#include <algorithm>

#include "backends/dry/dry_backend.h"
#include "core/arithmetic.h"
#include "train/trainer.h"

namespace burnish {
namespace {

/// Below these sizes products lose more speed than recomputation would.
constexpr int64_t kLeastEfficientPass = 1024;
constexpr int64_t kLeastEfficientHead = 1024;
constexpr int64_t kLeastHead = 128;

/// Sizes from the fastest to the smallest. Passes stay multiples of the longest sample, so that full rows fill them.
std::vector<Plan> candidates(const DeviceInfo& device, const Workload& workload) {
  const int64_t longest = std::max<int64_t>(2, workload.longest_sample);
  const int64_t step_rows = ceil_div(std::max(workload.step_tokens, longest), longest);
  std::vector<Plan> plans;
  const auto add = [&](int64_t pass_tokens, int64_t head_rows) {
    const int64_t most_targets = pass_tokens - 1;
    plans.push_back({longest, pass_tokens, std::min({head_rows, device.best_head_rows, most_targets})});
  };
  for (int64_t most = std::max<int64_t>(1, device.best_pass_tokens / longest); most > 0;) {
    const int64_t rows = ceil_div(step_rows, ceil_div(step_rows, most));  // Passes of equal size.
    add(rows * longest, device.best_head_rows);
    add(rows * longest, kLeastEfficientHead);
    most = std::min(rows - 1, rows * 3 / 4);
  }
  add(longest, kLeastHead);
  return plans;
}

}  // namespace

Plan choose_plan(const Backend& backend, const ModelSpec& model, const Workload& workload, int64_t arena_limit) {
  DryBackend dry(&backend);
  const std::vector<Plan> plans = candidates(backend.info(), workload);
  const Plan unlimited{.longest_sample = plans.front().longest_sample, .activation_bytes = kUnlimitedBytes};
  Trainer trainer(dry, model, unlimited, {.trains = workload.trains});
  const auto measure = [&](Plan plan, int64_t recomputed) {
    plan.recomputed = recomputed;
    plan = trainer.rehearse(plan);
    plan.fits = plan.arena_bytes() <= arena_limit;
    return plan;
  };

  const int64_t halves = trainer.decoder().half_blocks();
  Plan plan;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (plan = measure(plans[i], 0); plan.fits) return plan;
    const bool next_is_efficient = i + 2 < plans.size() && plans[i + 1].pass_tokens >= kLeastEfficientPass;
    if (next_is_efficient) continue;
    if (plan = measure(plans[i], halves); !plan.fits) continue;
    for (int64_t too_few = 0; plan.recomputed - too_few > 1;) {
      const Plan middle = measure(plans[i], (too_few + plan.recomputed) / 2);
      if (middle.fits) {
        plan = middle;
      } else {
        too_few = middle.recomputed;
      }
    }
    return plan;
  }
  return plan;
}

}  // namespace burnish
