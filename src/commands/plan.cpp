#include <algorithm>

#include "backends/dry/dry_backend.h"
#include "burnish/commands.h"
#include "config/sharding.h"
#include "core/arithmetic.h"
#include "io/notices.h"
#include "session/memory.h"
#include "session/run_model.h"

namespace burnish {
namespace {

/// An allowance for NCCL's buffers. A run measures them.
constexpr int64_t kTransportBytes = int64_t{1} << 30;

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

}  // namespace

PlanResult plan(const ConfigSource& source, Observer& observer) {
  const Notify notify = notices_to(observer);
  RunConfig config = read_run_config(source, notify, count_devices);
  const Compute compute = open_compute_for_planning(config.device, config.place_of("device"), notify);
  ModelSpec spec = RunModel(config, Purpose::Train, observer).spec(compute.dtype);

  // A limit that is given may be that of another machine, so what is free here does not lower it.
  const auto limit = config.device.memory_limit;
  MemoryBudget budget = limit ? MemoryBudget{*limit, memory_overhead(compute)} : memory_budget(compute, limit, notify);
  const Sharding& sharding = config.ranks.sharding;
  if (sharding.ranks > 1 && !compute.is_host()) budget.overhead += kTransportBytes;
  const Workload workload{.longest_sample = config.batch.sequence_len,
                          .step_tokens = step_tokens_of_rank(config, config.batch.sequence_len),
                          .eight_bit_state = config.optimizer.eight_bit,
                          .b_rate_ratio = config.optimizer.b_rate_ratio,
                          .noise_alpha = config.neftune_noise_alpha,
                          .preference = config.preference,
                          .sharding = sharding};
  spec.master_weights = keeps_masters(compute, spec, workload, budget, config.master_weights, notify);
  settle_stage(config, spec.master_weights, notify);
  const Plan chosen = choose_plan(*compute.backend, spec, workload, limits_of(compute, budget));
  if (!chosen.fits) notify("to make it fit, " + advice_to_fit(compute, spec, workload, budget, chosen));
  return {.device = compute.description(),
          .trainable_parameters = trainable_count(spec),
          .parts = memory_parts(chosen, spec, compute, budget),
          .peak_bytes = chosen.arena_bytes() + budget.overhead,
          .limit_bytes = budget.limit,
          .fits = chosen.fits,
          .pass_tokens = chosen.pass_tokens,
          .recomputation = describe_recomputation(chosen, spec),
          .host_bytes = chosen.host_bytes,
          .devices = sharding.ranks,
          .zero_stage = sharding.ranks > 1 ? sharding.stage : 0,
          .sent_bytes = bytes_sent(spec, workload, chosen)};
}

}  // namespace burnish
