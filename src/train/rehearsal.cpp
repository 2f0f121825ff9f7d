#include "train/rehearsal.h"

#include "backends/dry/dry_backend.h"

namespace burnish {

Rehearsal::Rehearsal(Backend& dry, const ModelSpec& model, const Workload& workload, const Plan& sizes)
    : Trainer(dry, model,
              {.longest_sample = sizes.longest_sample,
               .state_on_host = sizes.state_on_host,
               .table_on_host = sizes.table_on_host,
               .activation_bytes = kUnlimitedBytes,
               .host_bytes = kUnlimitedBytes},
              {.optimizer = {.eight_bit = workload.eight_bit_state, .b_rate_ratio = workload.b_rate_ratio},
               .trains = workload.trains,
               .noise = {.alpha = workload.noise_alpha},
               .sharding = workload.sharding}),
      workload_(workload) {}

Sample Rehearsal::sample_of(std::span<const int32_t> ids) const {
  return {ids, ids, workload_.preference.has_pairs() ? std::ssize(ids) / 2 : 0};
}

void Rehearsal::run_steps(const Plan& plan) {
  // One sample that fills a pass has as many targets as any batch, and no size depends on how samples divide a pass.
  Plan roomy = plan;
  roomy.longest_sample = plan.pass_tokens;
  adopt(roomy);
  reload();
  const std::vector<int32_t> ids(plan.pass_tokens);
  const Sample full = sample_of(ids);
  const auto objective = make_objective(workload_.preference);
  if (trains()) {
    step({&full, 1}, 1, 0, *objective);
    find_fault({&full, 1}, *objective, 1);
  }
  evaluate({&full, 1}, *objective);

  // A short pass over quantised weights runs other ops, with workspaces of their own.
  const int64_t short_tokens = model().quantized.empty() ? 0 : device().backend().info().short_pass_tokens;
  if (short_tokens == 0 || short_tokens >= plan.pass_tokens) return;
  const Sample few = sample_of(std::span(ids).first(short_tokens));
  trains() ? compute_gradients({&few, 1}, *objective, 1) : evaluate({&few, 1}, *objective);
}

void Rehearsal::run_generators() {
  const Arena::Scope scope(device().arena());
  for (int i = 0; i < workload_.generators; ++i) generation_runner(i > 0).rehearse();
}

Plan Rehearsal::measure(Plan plan) {
  Arena& arena = device().arena();
  arena.reset_peak();
  device().pinned().reset_peak();
  run_steps(plan);
  if (workload_.generators > 0 && plan.generation.texts == 0)
    plan.generation = sizes_for({.longest = plan.longest_sample}, 0, device().backend().info());
  adopt(plan);
  run_generators();

  plan.host_bytes = device().pinned().peak();
  plan.state_bytes = 0;
  const Parameters& parameters = decoder().parameters();
  plan.trainable_bytes = parameters.values().bytes() + parameters.gradients().bytes();
  if (trains()) {
    for (const auto& part : optimizer().state()) plan.state_bytes += part.tensor.bytes();
    plan.trainable_bytes += optimizer().gradient_bytes() + (plan.state_on_host ? 0 : plan.state_bytes);
  }
  plan.weight_bytes = arena.used() - plan.trainable_bytes;
  plan.activation_bytes = arena.peak() - arena.used();
  return plan;
}

void Rehearsal::run_full_pass(const Plan& plan) {
  const std::vector<int32_t> ids(plan.longest_sample);
  const std::vector<Sample> samples(plan.pass_tokens / plan.longest_sample, sample_of(ids));
  trains() ? compute_gradients(samples, NextTokenObjective(), 1) : evaluate(samples);
}

}  // namespace burnish
