#include "train/planner.h"

#include <algorithm>
#include <cmath>

#include "backends/dry/dry_backend.h"
#include "core/arithmetic.h"
#include "train/rehearsal.h"

namespace burnish {
namespace {

/// A rough clock for comparing plans, in the time that the device takes to move a byte. It is fixed rather than
/// measured, so that the same run always gets the same plan.
struct Prices {
  double flop;
  double op;                ///< The launch, and the multiprocessors that idle as it ends.
  double transferred_byte;  ///< Transfers mostly hide behind the work.
};
constexpr Prices kGpuPrices{1.0 / 220, 30e6, 3};
constexpr Prices kHostPrices{1.0 / 10, 1e5, 0};

/// Sizes from the largest down. Passes stay multiples of the longest sample, so that full rows fill them.
std::vector<Plan> candidate_sizes(const DeviceInfo& device, const Workload& workload) {
  const int64_t longest = std::max<int64_t>(2, workload.longest_sample) * (workload.preference.has_pairs() ? 2 : 1);
  const int64_t step_rows = ceil_div(std::max(workload.step_tokens, longest), longest);
  std::vector<Plan> plans;
  const auto add = [&](int64_t pass_tokens, int64_t head_rows, int64_t mlp_rows) {
    const int64_t most_targets = pass_tokens - 1;
    if (mlp_rows >= pass_tokens) return;
    plans.push_back({.longest_sample = longest,
                     .pass_tokens = pass_tokens,
                     .head_rows = std::min({head_rows, device.best_head_rows, most_targets}),
                     .mlp_rows = mlp_rows});
  };
  for (int64_t most = std::max<int64_t>(1, device.best_pass_tokens / longest); most > 0;) {
    const int64_t rows = ceil_div(step_rows, ceil_div(step_rows, most));  // Passes of equal size.
    add(rows * longest, device.best_head_rows, 0);
    add(rows * longest, 1024, 0);
    most = std::min(rows - 1, rows * 3 / 4);
  }
  add(longest, 1024, 8192);
  add(longest, 128, 0);
  add(longest, 128, 512);
  return plans;
}

/// The model, built once on the dry back end.
class Rehearsals {
 public:
  Rehearsals(const Backend& backend, const ModelSpec& model, const Workload& workload, const Plan& sizes)
      : prices_(backend.info().total_memory > 0 ? kGpuPrices : kHostPrices),
        dry_(&backend),
        rehearsal_(dry_, model, workload, sizes) {}

  int64_t blocks() const { return rehearsal_.decoder().blocks(); }
  Plan measure(const Plan& plan) { return rehearsal_.measure(plan); }

  /// For each token, of the plan that was measured last.
  double time(const Plan& plan) {
    dry_.tally = {};
    rehearsal_.run_full_pass(plan);
    const auto& [cost, ops, transferred] = dry_.tally;
    return (cost.bytes + cost.flops * prices_.flop + ops * prices_.op + transferred * prices_.transferred_byte) /
           plan.pass_tokens;
  }

 private:
  Prices prices_;
  DryBackend dry_;
  Rehearsal rehearsal_;
};

/// The least count up to `most` that is enough, given that `most` is and that more is never worse.
template <typename IsEnough>
int64_t least_count(int64_t most, IsEnough is_enough) {
  for (int64_t too_few = -1; most - too_few > 1;) {
    const int64_t middle = (too_few + most + 1) / 2;
    (is_enough(middle) ? most : too_few) = middle;
  }
  return most;
}

/// These sizes with as little recomputation, and then as little offload, as fits; or else with all there can be.
Plan least_retention(Rehearsals& rehearsals, const Plan& sizes, int64_t most_offloaded, int64_t arena_limit) {
  const auto measure = [&](int64_t recomputed, int64_t offloaded) {
    Plan plan = sizes;
    plan.recomputed = recomputed;
    plan.offloaded = std::min(recomputed, offloaded);
    plan = rehearsals.measure(plan);
    plan.fits = plan.arena_bytes() <= arena_limit;
    return plan;
  };
  int64_t recomputed = rehearsals.blocks();
  if (const Plan smallest = measure(recomputed, most_offloaded); !smallest.fits) return smallest;
  if (sizes.mlp_rows == 0)
    recomputed = least_count(recomputed, [&](int64_t count) { return measure(count, most_offloaded).fits; });
  return measure(recomputed,
                 least_count(most_offloaded, [&](int64_t count) { return measure(recomputed, count).fits; }));
}

/// The plan with room for the gradients of attention's scores, if it has that to spare. A query sees half of its sample
/// on average, and the rest allows for rounding up each of several samples. Very long ones would take too much.
Plan with_kept_scores(Rehearsals& rehearsals, const Plan& plan, int64_t arena_limit) {
  constexpr int64_t kLongestKept = 8192;
  constexpr int64_t kMargin = 128;
  Plan keeping = plan;
  keeping.kept_scores =
      (plan.pass_tokens * 5 / 4 + kMargin) * (std::min(plan.longest_sample, kLongestKept) / 2 + kMargin);
  keeping = rehearsals.measure(keeping);
  return keeping.arena_bytes() <= arena_limit ? keeping : plan;
}

Plan fastest_plan(const Backend& backend, const ModelSpec& model, const Workload& workload, const MemoryLimits& limits,
                  bool state_on_host, bool table_on_host) {
  std::vector<Plan> candidates = candidate_sizes(backend.info(), workload);
  for (Plan& sizes : candidates) {
    sizes.state_on_host = state_on_host;
    sizes.table_on_host = table_on_host;
  }
  Rehearsals rehearsals(backend, model, workload, candidates.front());
  Plan best = rehearsals.measure(candidates.front());
  const int64_t host_state = best.host_bytes;
  if (best.arena_bytes() <= limits.arena) return with_kept_scores(rehearsals, best, limits.arena);

  if (model.decoder.has_post_norms()) {
    for (size_t i = 0, count = candidates.size(); i < count; ++i)
      candidates.emplace_back(Plan(candidates[i])).keeps_branches = true;
  }
  best.fits = false;
  double best_time = INFINITY;
  for (const Plan& sizes : candidates) {
    Plan one_offloaded = sizes;
    one_offloaded.recomputed = one_offloaded.offloaded = 1;
    const int64_t bytes_each = rehearsals.blocks() > 2 ? rehearsals.measure(one_offloaded).host_bytes - host_state : 0;
    const int64_t can_offload =
        bytes_each > 0 ? std::min(std::max<int64_t>(0, limits.host - host_state) / bytes_each, rehearsals.blocks() - 2)
                       : 0;
    for (const int64_t most_offloaded : {int64_t{0}, can_offload}) {
      const Plan plan = least_retention(rehearsals, sizes, most_offloaded, limits.arena);
      const double time = plan.fits ? rehearsals.time(plan) : INFINITY;
      if (time < best_time || (!best.fits && plan.arena_bytes() < best.arena_bytes())) {
        best = plan;
        best_time = time;
      }
      if (can_offload == 0 || (plan.fits && plan.recomputed == 0)) break;
    }
  }
  return with_kept_scores(rehearsals, best, limits.arena);
}

Plan plan_of_sweeps(const Backend& backend, const ModelSpec& model, const Workload& workload,
                    const MemoryLimits& limits) {
  // Reading a pass's rows of the table from the host costs far less than recomputing what its room would hold.
  const auto fits_whole = [&] {
    const Plan largest = candidate_sizes(backend.info(), workload).front();
    return measure_plan(backend, model, workload, largest).arena_bytes() <= limits.arena;
  };
  const bool table_on_host = can_host_table(model, limits) && !fits_whole();
  const Plan plan = fastest_plan(backend, model, workload, limits, false, table_on_host);
  if (plan.fits || plan.state_bytes == 0 || plan.state_bytes >= limits.host) return plan;
  const Plan smaller = fastest_plan(backend, model, workload, limits, true, table_on_host);
  return smaller.host_bytes <= limits.host ? smaller : plan;
}

}  // namespace

bool can_host_table(const ModelSpec& model, const MemoryLimits& limits) {
  return model.frozen_table_bytes() > 0 && model.frozen_table_bytes() < limits.host;
}

Plan choose_plan(const Backend& backend, const ModelSpec& model, const Workload& workload, const MemoryLimits& limits) {
  const Plan plan = plan_of_sweeps(backend, model, workload, limits);
  return plan.fits && workload.generators > 0 ? with_room_to_generate(backend, model, workload, plan, limits.arena)
                                              : plan;
}

// The steps are coarse, so that a limit which varies a little between runs seldom changes the plan.
Plan with_room_to_generate(const Backend& backend, const ModelSpec& model, const Workload& workload, Plan plan,
                           int64_t arena_limit) {
  GenerationDemand demand = workload.demand;
  if (demand.longest == 0) demand.longest = plan.longest_sample;
  demand.largest_image = workload.largest_image;
  const DeviceInfo device = backend.info();
  const GenerationSizes least = sizes_for(demand, 0, device);
  Rehearsals rehearsals(backend, model, workload, plan);
  for (double share = 1;; share *= 0.8) {
    plan.generation = sizes_for(demand, share, device);
    plan = rehearsals.measure(plan);
    if (plan.arena_bytes() <= arena_limit || plan.generation == least) return plan;
  }
}

Plan measure_plan(const Backend& backend, const ModelSpec& model, const Workload& workload, const Plan& plan) {
  return Rehearsals(backend, model, workload, plan).measure(plan);
}

}  // namespace burnish
