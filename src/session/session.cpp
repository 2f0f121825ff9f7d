#include "session/session.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "burnish/display.h"
#include "config/grpo_config.h"
#include "config/sharding.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "session/modules.h"

namespace burnish {
namespace {

/// An allowance for NCCL's buffers. A run measures them.
constexpr int64_t kTransportBytes = int64_t{1} << 30;

Workload workload_of(const Needs& needs) {
  const TrainerOptions& trainer = needs.trainer;
  return {.longest_sample = needs.longest_sample,
          .step_tokens = needs.step_tokens,
          .trains = trainer.trains,
          .eight_bit_state = trainer.optimizer.eight_bit,
          .b_rate_ratio = trainer.optimizer.b_rate_ratio,
          .embedding_rate_ratio = trainer.optimizer.embedding_rate_ratio,
          .polora = trainer.optimizer.polora,
          .noise_alpha = trainer.noise.alpha,
          .preference = needs.preference,
          .sharding = trainer.sharding,
          .generators = needs.generators,
          .demand = needs.demand,
          .largest_image = std::max(needs.largest_image, needs.demand.largest_image)};
}

int64_t least_of(Ranks& ranks, int64_t own) {
  return static_cast<int64_t>(std::ranges::min(ranks.gather(static_cast<double>(own))));
}

MemoryBudget budget_for(const Compute& compute, const Needs& needs, Ranks& ranks, const Notify& notify) {
  if (needs.budget) return *needs.budget;
  const std::optional<int64_t> limit = compute.config.memory_limit;
  const bool estimates = needs.use == Needs::Use::Estimate;
  MemoryBudget budget = estimates && limit ? budget_of(compute, *limit) : memory_budget(compute, limit, notify);
  if (!compute.is_host()) {
    if (estimates && needs.trainer.sharding.ranks > 1) budget.overhead += kTransportBytes;
    if (needs.use == Needs::Use::Benchmark && budget.limit == limit) budget.overhead = 0;
  }
  return {.limit = least_of(ranks, budget.limit),
          .overhead = static_cast<int64_t>(ranks.maximum(static_cast<double>(budget.overhead))),
          .pinnable = least_of(ranks, budget.pinnable)};
}

ModelSpec spec_on(const Compute& compute, const WeightSource& source) {
  ModelSpec spec = source.spec(compute.dtype);
  spec.products = compute.products();
  if (spec.products == ProductFormat::Fp8) spec.narrowest_bytes = compute.info.narrowest_bytes;
  return spec;
}

/// The ranks keep fp32 masters only if all can. ZeRO's stage 3 needs them.
void settle_masters(SessionPlan& plan, const Needs& needs, Ranks& ranks, const Notify& notify) {
  const bool inherits = !needs.master_weights && plan.spec.dtype == DType::BF16;
  const std::optional<bool> wanted = inherits ? needs.had_masters : needs.master_weights;
  const bool keeps = keeps_masters(plan.compute, plan.spec, plan.workload, plan.budget, wanted, notify);
  plan.spec.master_weights = ranks.sum(keeps ? 0 : 1) == 0;
  if (plan.spec.master_weights || !plan.trainer.sharding.shards_weights()) return;
  plan.workload.sharding.stage = plan.trainer.sharding.stage = 2;
  notify("weights without fp32 masters are not sharded, so this runs as ZeRO stage 2, with the same result");
}

/// Plans again, with less of the host's memory, if some rank cannot pin what the plan needs. Trying that
/// takes as long as pinning does, so it is left out where the driver has no cap.
void settle_pinned_memory(SessionPlan& plan, const Needs& needs, Ranks& ranks, const Notify& notify) {
  if (plan.budget.pinnable == 0 || !plan.compute.kind->may_cap_pinning()) return;
  const int64_t wanted = plan.memory.host_bytes;
  const int64_t own = pinnable_part(*plan.compute.backend, wanted);
  const int64_t pinnable = least_of(ranks, own < wanted ? own : plan.budget.pinnable);
  if (pinnable == plan.budget.pinnable) return;
  notify(fmt::format("the driver cannot pin {} of the host's memory, so the plan offloads at most {}",
                     format_bytes(wanted), format_bytes(pinnable)));
  plan.budget.pinnable = pinnable;
  if (needs.trainer.trains && plan.spec.adapters.empty()) settle_masters(plan, needs, ranks, notify);
  plan.memory = plan_that_fits(plan.compute, plan.spec, plan.workload, plan.budget);
}

/// `memory` with what its sizes take, if that is within the budget.
std::optional<Plan> if_it_fits(const SessionPlan& plan, const Workload& workload, const Plan& memory,
                               int64_t least_activation_bytes = 0) {
  const MemoryLimits limits = plan.budget.limits();
  Plan measured = measure_plan(*plan.compute.backend, plan.spec, workload, memory);
  measured.activation_bytes = std::max(measured.activation_bytes, least_activation_bytes);
  if (measured.arena_bytes() > limits.arena || measured.host_bytes > limits.host) return std::nullopt;
  return measured;
}

}  // namespace

Needs needs_of_training(const RunConfig& config, const BatchOptions& batch, int64_t longest) {
  const bool is_online = config.preference.is_online();
  GenerationDemand demand;
  if (is_online) {
    const GrpoOptions& grpo = config.grpo;
    const int64_t texts = ceil_div(CompletionCounts(grpo, batch).in_batch, config.ranks.sharding.ranks);
    demand = demand_of_groups(texts, grpo.group_size, longest, grpo.policy.longest_completion);
    longest = demand.longest;
  }
  return {.longest_sample = longest,
          .step_tokens = step_tokens_of_rank(config, batch, longest),
          .preference = config.preference,
          .generators = is_online ? 1 : 0,
          .demand = demand,
          .trainer = {.optimizer = config.optimizer,
                      .seed = batch.seed,
                      .noise = {.alpha = config.neftune_noise_alpha},
                      .sharding = config.ranks.sharding},
          .master_weights = config.master_weights};
}

SessionPlan plan_session(const Compute& compute, WeightSource& source, const Needs& needs, const Notify& notify) {
  Ranks alone;
  Ranks& ranks = needs.trainer.ranks != nullptr ? *needs.trainer.ranks : alone;
  SessionPlan plan{.compute = compute,
                   .budget = budget_for(compute, needs, ranks, notify),
                   .spec = spec_on(compute, source),
                   .workload = workload_of(needs),
                   .trainer = needs.trainer};
  plan.budget.overhead += needs.teacher_bytes - std::exchange(plan.budget.teacher, needs.teacher_bytes);
  if (needs.trainer.trains) settle_masters(plan, needs, ranks, notify);
  if (needs.use == Needs::Use::Estimate) {
    plan.memory = choose_plan(*compute.backend, plan.spec, plan.workload, plan.budget.limits());
    return plan;
  }

  // A model that cannot fit is refused before the download, though only the weights say how they are quantised, and so
  // which kernels they need.
  const bool plans_early = !source.is_fetched();
  if (plans_early) plan.memory = plan_that_fits(compute, plan.spec, plan.workload, plan.budget);
  ranks.in_turn([&] { source.fetch(); });
  const bool trains_more = needs.on_fetched && needs.on_fetched();
  const ModelSpec guessed = std::exchange(plan.spec, spec_on(compute, source));
  plan.spec.master_weights = guessed.master_weights;

  Workload checked = plan.workload;
  if (needs.checks_generation) checked.generators = 1;
  check_kernels(compute, plan.spec, checked, needs.own_notices ? needs.own_notices : notify);
  const bool is_as_guessed = !trains_more && plan.spec.quantized.empty() && guessed.quantized.empty() &&
                             plan.spec.mxfp4 == guessed.mxfp4 && plan.spec.decoder == guessed.decoder &&
                             compute.backend->switched_ops().empty();
  if (!plans_early || !is_as_guessed) plan.memory = plan_that_fits(compute, plan.spec, plan.workload, plan.budget);
  settle_pinned_memory(plan, needs, ranks, notify);
  if (needs.recomputes_all) {
    plan.memory.recomputed = plan.spec.decoder.block_count();
    plan.memory = measure_plan(*compute.backend, plan.spec, plan.workload, plan.memory);
  }
  return plan;
}

bool SessionPlan::adopt_sizes_of(const Plan& earlier) {
  if (earlier.pass_tokens == memory.pass_tokens && earlier.head_rows == memory.head_rows &&
      earlier.mlp_rows == memory.mlp_rows && earlier.generation == memory.generation)
    return true;

  const int64_t all = spec.decoder.block_count();
  const GenerationSizes& sampler = earlier.generation;
  const bool is_sound_generator = sampler.longest == memory.generation.longest && sampler.texts <= kMostTextsAtOnce &&
                                  sampler.texts <= sampler.pass_tokens &&
                                  sampler.pages * op::kPageTokens >= sampler.longest;
  const bool is_sound = earlier.longest_sample == memory.longest_sample &&
                        earlier.pass_tokens >= earlier.longest_sample && earlier.head_rows > 0 &&
                        earlier.offloaded <= earlier.recomputed && earlier.recomputed <= all && is_sound_generator;
  if (!is_sound) return false;
  const std::tuple<int64_t, int64_t, bool> retentions[] = {
      {earlier.recomputed, earlier.offloaded, earlier.keeps_branches}, {all, 0, false}, {all, all - 2, false}};
  for (const auto& retention : retentions) {
    Plan sizes = earlier;
    std::tie(sizes.recomputed, sizes.offloaded, sizes.keeps_branches) = retention;
    sizes.state_on_host = memory.state_on_host;
    sizes.table_on_host = memory.table_on_host;
    if (const std::optional<Plan> fitting = if_it_fits(*this, workload, sizes)) {
      memory = *fitting;
      return true;
    }
  }
  return false;
}

void SessionPlan::add_generator(int64_t tokens) {
  Workload generating = workload;
  generating.generators = 1;
  for (Plan sizes = memory;; tokens /= 2) {
    sizes.longest_sample = std::max(tokens, memory.longest_sample);
    sizes.generation = {};  // Rollouts have sizes of their own, whose memory stays.
    if (const std::optional<Plan> fitting = if_it_fits(*this, generating, sizes, memory.activation_bytes)) {
      workload = generating;
      memory = *fitting;
      return;
    }
    if (tokens <= memory.longest_sample) return;
  }
}

GenerationSizes SessionPlan::sizes_for(const GenerationDemand& demand) const {
  Workload generating = workload;
  generating.demand = demand;
  generating.demand.largest_image = workload.largest_image;
  const GenerationSizes whole = burnish::sizes_for(generating.demand, 1, compute.info);
  if (whole.is_within(memory.generation)) return whole;
  return with_room_to_generate(*compute.backend, spec, generating, memory, memory.arena_bytes()).generation;
}

Session::Session(SessionPlan plan, WeightSource& source, Backend* wrapper)
    : plan_(std::move(plan)),
      trainer_(wrapper != nullptr ? *wrapper : *plan_.compute.backend, plan_.spec, plan_.memory, plan_.trainer) {
  source.load_into(trainer_, plan_.compute.config.threads);
}

bool Session::replan(const SessionPlan& plan) {
  const bool is_same_model = plan.compute.backend == plan_.compute.backend && plan.spec == plan_.spec;
  if (!is_same_model || !trainer_.can_replan(plan.memory)) return false;
  trainer_.replan(plan.memory, plan.trainer);
  plan_ = plan;
  return true;
}

}  // namespace burnish
