#include "burnish/commands.h"
#include "engine/memory.h"
#include "engine/notices.h"
#include "engine/run_model.h"

namespace burnish {

PlanResult plan(const ConfigSource& source, Observer& observer) {
  const Notify notify = notices_to(observer);
  const RunConfig config = read_run_config(source, notify);
  const Compute compute = open_compute_for_planning(config.device, config.place_of("device"), notify);
  ModelSpec spec = RunModel(config, RunModel::Use::Training, observer).spec(compute.dtype);

  // A limit that is given may be that of another machine, so what is free here does not lower it.
  const auto limit = config.device.memory_limit;
  const MemoryBudget budget =
      limit ? MemoryBudget{*limit, memory_overhead(compute)} : memory_budget(compute, limit, notify);
  const BatchOptions& batch = config.batch;
  const Workload workload{.longest_sample = batch.sequence_len,
                          .step_tokens = batch.sequence_len * batch.micro_batch_size *
                                         batch.gradient_accumulation_steps * (config.preference.has_pairs() ? 2 : 1),
                          .eight_bit_state = config.optimizer.eight_bit,
                          .b_rate_ratio = config.optimizer.b_rate_ratio,
                          .noise_alpha = config.neftune_noise_alpha,
                          .preference = config.preference};
  spec.master_weights = keeps_masters(compute, spec, workload, budget, config.master_weights, notify);
  const Plan chosen = choose_plan(*compute.backend, spec, workload, limits_of(compute, budget));
  if (!chosen.fits) notify("to make it fit, " + advice_to_fit(compute, spec, workload, budget, chosen));
  const char* trained = spec.master_weights ? "fp32 weights and optimizer" : "gradients and optimizer";
  return {.device = compute.description(),
          .trainable_parameters = trainable_count(spec),
          .parts = {{"weights", chosen.weight_bytes},
                    {config.is_full() ? trained : "adapter and optimizer", chosen.trainable_bytes},
                    {"activations", chosen.activation_bytes},
                    {compute.is_host() ? "program" : "driver and libraries", budget.overhead}},
          .peak_bytes = chosen.arena_bytes() + budget.overhead,
          .limit_bytes = budget.limit,
          .fits = chosen.fits,
          .pass_tokens = chosen.pass_tokens,
          .recomputation = describe_recomputation(chosen, spec),
          .host_bytes = chosen.host_bytes};
}

}  // namespace burnish
