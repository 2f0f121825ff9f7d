#include <algorithm>
#include <array>

#include "backends/dry/dry_backend.h"
#include "burnish/commands.h"
#include "config/grpo_config.h"
#include "core/arithmetic.h"
#include "data/suggestion.h"
#include "io/notices.h"
#include "session/run_data.h"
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

/// A plan for text needs no data. So only a config that speaks of images makes it download any, or fail for want of it.
bool has_images_to_plan(const RunConfig& config, const RunModel& model, Observer& observer) {
  if (!model.config().multimodal || config.datasets.empty()) return false;
  constexpr std::string_view kKeys[] = {"processor_type", "processor_kwargs", "image_size", "allow_image_urls"};
  const bool expects_images = model.config().decoder.tower || std::ranges::any_of(kKeys, [&](std::string_view key) {
                                return config.settings.find(key) != nullptr;
                              });
  HubSettings hub = hub_settings_for(observer);
  hub.offline = hub.offline || !expects_images;
  try {
    return std::ranges::any_of(std::array{false, true}, [&](bool is_for_evaluation) {
      return std::ranges::any_of(entries_of(config, is_for_evaluation),
                                 [&](const DatasetOptions& entry) { return may_have_images(entry, hub); });
    });
  } catch (const InputError&) {
    if (expects_images) throw;
    observer.on_notice(
        "the data cannot be read here, so this plan is for text alone; if the rows have images, run `burnish "
        "preprocess` first");
    return false;
  }
}

/// The tower's memory depends on the largest image, so data with images is read as training reads it.
Needs needs_of_plan(const RunConfig& config, RunModel& model, Observer& observer) {
  const RunData data = has_images_to_plan(config, model, observer) ? load_run_data(config, model, observer) : RunData();
  const BatchOptions& batch = data.largest_image() > 0 ? data.batch : config.batch;
  Needs needs = needs_of_training(config, batch, batch.sequence_len);
  needs.largest_image = data.largest_image();
  needs.use = Needs::Use::Estimate;
  return needs;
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
  Needs needs = needs_of_plan(model.run_config(), model, observer);
  if (config.preference.is_online()) CompletionCounts(config.grpo, config.batch).check(config);
  if (!config.grpo.teacher.empty()) Teacher(config, model, observer).plan_beside(compute, needs, notify);
  const SessionPlan plan = plan_session(compute, model, needs, notify);
  if (!plan.memory.fits)
    notify("to make it fit, " + advice_to_fit(compute, plan.spec, plan.workload, plan.budget, plan.memory));
  return result_of(plan);
}

}  // namespace burnish
