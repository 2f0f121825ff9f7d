#include "train/rehearsal.h"

#include <algorithm>

#include "backends/dry/dry_backend.h"
#include "execute/passes.h"
#include "train/policy_objective.h"

namespace burnish {

Rehearsal::Rehearsal(Backend& dry, const ModelSpec& model, const Workload& workload, const Plan& sizes)
    : Trainer(dry, model,
              {.longest_sample = sizes.longest_sample,
               .state_on_host = sizes.state_on_host,
               .table_on_host = sizes.table_on_host,
               .activation_bytes = kUnlimitedBytes,
               .host_bytes = kUnlimitedBytes},
              {.optimizer = {.eight_bit = workload.eight_bit_state,
                             .b_rate_ratio = workload.b_rate_ratio,
                             .embedding_rate_ratio = workload.embedding_rate_ratio,
                             .polora = workload.polora},
               .trains = workload.trains,
               .noise = {.alpha = workload.noise_alpha},
               .sharding = workload.sharding}),
      workload_(workload) {}

Sample Rehearsal::sample_of(std::span<const int32_t> ids) const {
  return {ids, ids, workload_.preference.has_pairs() ? std::ssize(ids) / 2 : 0};
}

void Rehearsal::run_objective(int64_t tokens, bool is_whole) {
  const PreferenceOptions& method = workload_.preference;
  const std::vector<int32_t> ids(tokens);
  const Sample sample = sample_of(ids);
  const Completion completion{.ids = ids, .labels = ids, .advantage = 1};
  const std::unique_ptr<Objective> objective =
      method.is_online() ? std::make_unique<PolicyObjective>(PolicyOptions{}, std::span(&completion, 1))
                         : make_objective(method);
  if (trains() && is_whole) {
    step({&sample, 1}, 1, 0, *objective);
    find_fault({&sample, 1}, *objective, 1);
  } else if (trains()) {
    compute_gradients({&sample, 1}, *objective, 1);
  }
  evaluate({&sample, 1}, *objective);
  if (method.is_online() && method.has_reference()) score_targets(*this, {&sample, 1}, 1, true);
}

void Rehearsal::run_steps(const Plan& plan) {
  // One sample that fills a pass has as many targets as any batch, and no size depends on how samples divide a pass.
  Plan roomy = plan;
  roomy.longest_sample = plan.pass_tokens;
  adopt(roomy);
  reload();
  // A short pass over quantised weights runs other ops, with workspaces of their own.
  const int64_t short_tokens = model().quantized.empty() ? 0 : device().backend().info().short_pass_tokens;
  const auto run_up_to = [&](int64_t rows, bool is_whole) {
    for (const bool has_images : {false, true}) {  // Two-way attention has other kernels than causal attention.
      if (has_images && plan.largest_image == 0) continue;
      pretend_images(has_images);
      run_objective(rows, is_whole);
      if (short_tokens > 0 && short_tokens < rows) run_objective(short_tokens, false);
    }
  };
  run_up_to(plan.pass_tokens, true);
  if (!workload_.preference.has_pairs() && !workload_.preference.is_online()) return;

  constexpr int64_t kShortestPair = 4;
  pretend_to_share(plan.pass_tokens);
  run_up_to(std::max(most_shared_rows(plan.pass_tokens), std::min(plan.pass_tokens, kShortestPair)), false);
  pretend_to_share(0);
}

void Rehearsal::run_generators() {
  const Arena::Scope scope(device().arena());
  for (int i = 0; i < workload_.generators; ++i) generation_runner(i > 0).rehearse();
}

Plan Rehearsal::measure(Plan plan) {
  Arena& arena = device().arena();
  arena.reset_peak();
  device().pinned().reset_peak();
  plan.largest_image = model().decoder.tower ? workload_.largest_image : 0;
  run_steps(plan);
  if (workload_.generators > 0 && plan.generation.texts == 0)
    plan.generation =
        sizes_for({.longest = plan.longest_sample, .largest_image = plan.largest_image}, 0, device().backend().info());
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
