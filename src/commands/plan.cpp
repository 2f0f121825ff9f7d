#include <algorithm>

#include "backends/dry/dry_backend.h"
#include "burnish/commands.h"
#include "config/grpo_config.h"
#include "core/arithmetic.h"
#include "io/notices.h"
#include "session/teacher.h"

namespace burnish {
namespace {

/// By each rank in a full step. In a ring, summing or sharing a vector takes (ranks - 1) / ranks of its size.
int64_t bytes_sent(const ModelSpec& model, const Workload& workload, const Plan& plan) {
  const Sharding& sharding = workload.sharding;
  if (sharding.ranks == 1) return 0;
  const int64_t rounds = sharding.shards_gradients() ? ceil_div(workload.step_tokens, plan.pass_tokens) : 1;
  int64_t bytes = 0;
  for (const Parameter& parameter : list_parameters(model)) {
    if (!parameter.gradient) continue;
    bytes += parameter.gradient.bytes() * (parameter.site.layer == kNoLayer ? 1 : rounds) + parameter.value.bytes();
  }
  if (sharding.shards_weights() && model.master_weights) {
    // At most: once to stage what was trained, and in each forward and each backward.
    DryBackend backend;
    Device device(backend, kUnlimitedBytes);
    const Decoder decoder(device, model, 1);
    for (int layer = 0; layer < decoder.layers(); ++layer)
      bytes += (1 + 2 * rounds) * std::ssize(decoder.memory_of(layer));
  }
  return bytes - bytes / sharding.ranks;
}

int count_devices(const RunConfig& config) {
  return config.ranks.devices ? *config.ranks.devices : std::max(1, count_gpus(config.device));
}

PlanResult result_of(const SessionPlan& plan) {
  const auto& [compute, budget, spec, workload, trainer, chosen] = plan;
  const Sharding& sharding = workload.sharding;
  return {.device = compute.description(),
          .trainable_parameters = trainable_count(spec),
          .parts = memory_parts(chosen, spec, compute, budget),
          .peak_bytes = plan.peak_bytes(),
          .limit_bytes = budget.limit,
          .fits = chosen.fits,
          .pass_tokens = chosen.pass_tokens,
          .recomputation = describe_recomputation(chosen, spec),
          .host_bytes = chosen.host_bytes,
          .devices = sharding.ranks,
          .zero_stage = sharding.ranks > 1 ? sharding.stage : 0,
          .sent_bytes = bytes_sent(spec, workload, chosen)};
}

}  // namespace

PlanResult plan(const ConfigSource& source, Observer& observer) {
  const Notify notify = notices_to(observer);
  const RunConfig config = read_run_config(source, notify, count_devices);
  const Compute compute = open_compute_for_planning(config.device, notify);
  RunModel model(config, Purpose::Train, observer);
  Needs needs = needs_of_training(config, config.batch, config.batch.sequence_len);
  needs.use = Needs::Use::Estimate;
  if (config.preference.is_online()) CompletionCounts(config.grpo, config.batch).check(config);
  if (!config.grpo.teacher.empty()) Teacher(config, model, observer).plan_beside(compute, needs, notify);
  const SessionPlan plan = plan_session(compute, model, needs, notify);
  if (!plan.memory.fits)
    notify("to make it fit, " + advice_to_fit(compute, plan.spec, plan.workload, plan.budget, plan.memory));
  return result_of(plan);
}

}  // namespace burnish
