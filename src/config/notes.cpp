#include "config/notes.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "config/data_config.h"

namespace burnish {
namespace {

void note_optimizer(const Setting& settings, Notes& notes) {
  const Setting* optimizer = settings.find("optimizer");
  if (optimizer == nullptr) return;
  const std::string& name = optimizer->scalar;
  if (name.ends_with("4bit")) notes.add("optimizer", name + " runs as AdamW with 8-bit state");
  if (name.starts_with("paged_"))
    notes.add("optimizer", "the memory plan puts its state in the host's memory if it must, and nothing is paged");
}

/// Axolotl's order of precedence.
void settle_schedule(RunConfig& config, Notes& notes) {
  if (config.scheduler == "constant") {
    constexpr std::string_view kReason = "`constant` has no warm-up; `constant_with_warmup` has";
    if (config.timing.warmup_steps > 0) notes.add("warmup_steps", kReason);
    if (config.timing.warmup_ratio > 0) notes.add("warmup_ratio", kReason);
  }
  CosineConfig& cosine = config.cosine;
  const bool is_cosine = config.scheduler == "cosine";
  std::string_view reason = "`lr_scheduler` is not `cosine`";
  if (!is_cosine && std::exchange(cosine.quadratic_warmup, false)) notes.add("lr_quadratic_warmup", reason);
  if (cosine.quadratic_warmup) reason = "`lr_quadratic_warmup` wins";
  if (!is_cosine || cosine.quadratic_warmup) {
    if (std::exchange(cosine.min_lr_ratio, 0) != 0) notes.add("cosine_min_lr_ratio", reason);
  } else {
    reason = "it needs `cosine_min_lr_ratio`";
  }
  if (cosine.min_lr_ratio == 0 && std::exchange(cosine.constant_lr_ratio, 1) != 1)
    notes.add("cosine_constant_lr_ratio", reason);
}

void settle_order(BatchOptions& batch, Notes& notes) {
  if (!batch.sample_packing && std::exchange(batch.packs_in_order, false))
    notes.add("sample_packing_sequentially", "`sample_packing` is off");
  if ((batch.sample_packing || !batch.shuffle) && std::exchange(batch.groups_by_length, false))
    notes.add("group_by_length", batch.sample_packing ? "`sample_packing` wins" : "`curriculum_sampling` wins");
}

bool may_hold_chats(const DatasetOptions& dataset) {
  return dataset.chat() != nullptr || std::holds_alternative<AnyPreferenceFormat>(dataset.format) ||
         std::holds_alternative<AnyFormat>(dataset.format) ||
         std::holds_alternative<PromptCompletionFormat>(dataset.format);
}

void note_data_keys(const RunConfig& config, Notes& notes) {
  if (!config.datasets.empty() && std::ranges::none_of(config.datasets, may_hold_chats) &&
      std::ranges::none_of(config.test_datasets, may_hold_chats)) {
    for (const std::string_view key : {"eot_tokens", "chat_template_kwargs"}) {
      if (config.settings.find(key) != nullptr)
        notes.add(key, "no data set has `type: chat_template`, so training is not affected");
    }
  }
  if (!config.data.images.size && config.settings.find("image_resize_algorithm") != nullptr)
    notes.add("image_resize_algorithm", "there is no `image_size`, and the model's own resize has its own filter");
  std::vector<KeyFacts> noted = dataset_key_facts();
  std::erase_if(noted, [](const KeyFacts& key) { return key.description.treatment != KeyTreatment::Noted; });
  for (const std::string_view key : {"datasets", "test_datasets"}) {
    const Setting* list = config.settings.find(key);
    if (list == nullptr) continue;
    for (const Setting& entry : list->items()) {
      for (const auto& [about, rule] : noted) {
        const Setting* member = entry.find(about.name);
        if (member != nullptr && !member->is_off()) notes.add(member->path, about.text);
      }
    }
  }
}

void note_wandb_keys(const RunConfig& config, Notes& notes) {
  if (config.report.reports_to_wandb()) return;
  for (const std::string_view key : {"wandb_project", "wandb_entity", "wandb_name", "wandb_run_id", "wandb_mode"}) {
    if (config.settings.find(key) != nullptr)
      notes.add(key, config.report.use_wandb ? "`use_wandb` is false" : "there is no `wandb_project`");
  }
}

}  // namespace

void Notes::add(std::string_view key, std::string_view reason) {
  const auto found = std::ranges::find(notes_, reason, &Note::reason);
  if (found == notes_.end()) {
    notes_.push_back({.keys = std::string(key), .reason = std::string(reason)});
  } else {
    found->keys += fmt::format(", {}", key);
  }
}

void Notes::report(const std::string& file, const Notify& notify) const {
  std::string block = file + " has settings that Burnish does not apply:";
  for (const Note& note : notes_) block += fmt::format("\n  {}: {}", note.keys, note.reason);
  if (!notes_.empty()) notify(block);
}

void settle_idle_keys(RunConfig& config, Notes& notes) {
  settle_schedule(config, notes);
  settle_order(config.batch, notes);
  note_data_keys(config, notes);
  note_optimizer(config.settings, notes);
  note_wandb_keys(config, notes);
}

}  // namespace burnish
