#include "run/checkpoint.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "families/fields.h"
#include "platform/files.h"
#include "results/identity.h"
#include "results/inspection.h"
#include "results/output_folder.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostSteps = int64_t{1} << 53;
constexpr int64_t kMostRows = int64_t{1} << 26;

constexpr std::pair<std::string_view, int64_t Plan::*> kPlanSizes[] = {
    {"longest_sample", &Plan::longest_sample}, {"pass_tokens", &Plan::pass_tokens},
    {"head_rows", &Plan::head_rows},           {"mlp_rows", &Plan::mlp_rows},
    {"recomputed", &Plan::recomputed},         {"offloaded", &Plan::offloaded}};

constexpr std::pair<std::string_view, int64_t GenerationSizes::*> kGenerationSizes[] = {
    {"longest", &GenerationSizes::longest},
    {"texts", &GenerationSizes::texts},
    {"pages", &GenerationSizes::pages},
    {"pass_tokens", &GenerationSizes::pass_tokens}};

Json to_json(const RateChoice& choice) {
  Json::Array trials;
  for (const auto& [rate, figure] : choice.trials)
    trials.emplace_back(Json::Object{{"rate", rate}, {"figure", figure}});
  return Json::Object{
      {"rate", choice.rate}, {"measure", choice.measure}, {"trial_steps", choice.trial_steps}, {"trials", trials}};
}

RateChoice read_rate_choice(const JsonField& field) {
  RateChoice choice{field["rate"].number(), field["measure"].string(), field["trial_steps"].integer()};
  for (const JsonField& trial : field["trials"].items())
    choice.trials.push_back({trial["rate"].number(), trial["figure"].number_or(INFINITY)});
  return choice;
}

constexpr std::pair<std::string_view, Json RunRecord::*> kOptionalFields[] = {
    {"best_rules", &RunRecord::best_rules}, {"watchdog_rules", &RunRecord::watchdog_rules}};

void read_run_fields(const JsonField& root, const fs::path& folder, RunRecord& record) {
  record.run = root["run"].json();
  if (root["result"]) record.result = root["result"].json();
  if (const JsonField search = root["rate_search"]) record.rate_choice = read_rate_choice(search);
  record.extensions = extensions_of(folder);
  for (const auto& [name, member] : kOptionalFields) {
    if (root[name]) record.*member = root[name].json();
  }
}

void read_own_fields(const Manifest& manifest, Checkpoint& checkpoint) {
  const JsonField root(manifest.content, (checkpoint.folder / kManifestFile).string());
  const JsonField resume = root["resume"];
  if (!resume)
    refuse(
        "{}: is a run's final result, not a checkpoint; to start from it, set `lora_model_dir`, or for a whole model "
        "`base_model`",
        checkpoint.folder.string());
  checkpoint.progress = read_progress(resume["progress"]);
  if (std::ranges::count(manifest.files, kOptimizerFile, &FileDigest::name) > 0) {
    checkpoint.optimizer_updates = resume["optimizer_updates"].integer_in(0, kMostSteps);
  }
  RunRecord& record = checkpoint.record;
  read_run_fields(root, checkpoint.folder, record);
  record.data_settings = resume["data_settings"].json();
  record.first_version = resume["first_version"].integer_or(manifest.version);
  if (resume["revised_data"]) record.revised_data = resume["revised_data"].json();
  record.computed_by = resume["computed_by"].string();
  record.precision = resume["precision"].string();
  for (const auto& [name, size] : kPlanSizes) record.plan.*size = resume["plan"][name].integer_in(0, kMostRows);
  record.plan.keeps_branches = resume["plan"]["keeps_branches"].boolean_or(false);
  if (const JsonField sizes = resume["plan"]["generation"]) {
    for (const auto& [name, size] : kGenerationSizes)
      record.plan.generation.*size = sizes[name].integer_in(1, kMostRows);
  }
  record.template_time = resume["template_time"].integer();
  record.inherited_steps = resume["inherited_steps"].integer_in(0, kMostSteps);
  if (resume["batch_ranks"]) record.batch_ranks = static_cast<int>(resume["batch_ranks"].integer_in(1, kMostRows));
}

Checkpoint read_checkpoint(const fs::path& folder, const std::optional<Manifest>& manifest) {
  const fs::path state_file = saved_file(folder, kStateFile);
  const Json json = read_python_json(state_file);
  const JsonField state(json, state_file.string());
  Checkpoint checkpoint;
  checkpoint.folder = folder;
  Progress& progress = checkpoint.progress;
  if (manifest) {
    read_own_fields(*manifest, checkpoint);
  } else {
    progress.step = progress.evaluated_step = state["global_step"].integer_in(0, kMostSteps);
    progress.tokens = std::clamp<int64_t>(state["num_input_tokens_seen"].integer_or(0), 0, kMostSteps);
    if (state["max_steps"]) checkpoint.record.inherited_steps = state["max_steps"].integer_in(0, kMostSteps);
  }
  for (const JsonField& entry : one_or_many(state["log_history"])) {
    progress.history.push_back(entry.json());
    const Json* loss = entry.json().find("loss");
    if (!progress.first_loss && loss != nullptr && loss->get_if<double>() != nullptr)
      progress.first_loss = *loss->get_if<double>();
  }
  return checkpoint;
}

/// A checkpoint may have been renamed, or pruned since.
int64_t step_of(const fs::path& folder) {
  if (const auto step = checkpoint_step(folder)) return *step;
  const fs::path file = saved_file(folder, kStateFile);
  if (!path_exists(file)) return kMostSteps;
  const Json state = read_python_json(file);
  return JsonField(state, file.string())["global_step"].integer();
}

/// Whether a run that began at `named` has since saved a later checkpoint in `output_dir`.
bool has_gone_beyond(const fs::path& named, const fs::path& output_dir) {
  const std::vector<CheckpointFolder> inside = list_checkpoints(named);
  const int64_t step = inside.empty() ? step_of(named) : inside.back().step;
  return std::ranges::any_of(list_checkpoints(output_dir), [step](const CheckpointFolder& one) {
    return one.step > step && !run_of(one.path).is_null();
  });
}

/// Oldest first. A named checkpoint comes with those before it, and any other folder stands for the checkpoints in it.
std::vector<CheckpointFolder> candidates(const RunConfig& config) {
  if (config.saving.resume_from.empty()) return list_checkpoints(config.output_dir);
  const fs::path named = with_parent(config.saving.resume_from);
  if (config.saving.auto_resume && has_gone_beyond(named, config.output_dir))
    return list_checkpoints(config.output_dir);
  if (std::error_code ignored; !fs::is_directory(named, ignored)) {
    refuse(
        "{}: `resume_from_checkpoint` is {}, which is not a folder; name a checkpoint, or set "
        "`auto_resume_from_checkpoints: true` instead",
        config.place_of("resume_from_checkpoint"), config.saving.resume_from.string());
  }
  const auto step = checkpoint_step(named);
  std::vector<CheckpointFolder> found = list_checkpoints(step ? named.parent_path() : named);
  std::erase_if(found, [&](const CheckpointFolder& one) { return step && one.step > *step; });
  if (found.empty()) found.push_back({.path = named});
  return found;
}

std::string describe_data_change(const JsonField& before, const Checkpoint& checkpoint, const RunRecord& now,
                                 const RunConfig& config) {
  const JsonField data = JsonField(now.run, "")["data"];
  std::string text = fmt::format("the data has changed: it had {} samples of {} tokens, and has {} of {}; look at",
                                 before["samples"].integer(), before["tokens"].integer(), data["samples"].integer(),
                                 data["tokens"].integer());
  for (const auto* sets : {&config.datasets, &config.test_datasets}) {
    for (const DatasetOptions& dataset : *sets) text += fmt::format(" {},", dataset.path.string());
  }
  for (const auto& [key, hash] : JsonField(now.data_settings, "").members()) {
    const Json* old = checkpoint.record.data_settings.find(key);
    if (old != nullptr && *old != hash.json()) text += fmt::format(" `{}` (changed),", key);
  }
  return text + " any images, the tokenizer and the chat template";
}

}  // namespace

Json with_rate(Json run, double rate) {
  Json settings = *run.find("settings");
  settings.set("learning_rate", rate);
  run.set("settings", std::move(settings));
  return run;
}

Json::Object run_fields(const RunRecord& record) {
  Json::Object fields = {{"run", record.run}, {"result", record.result}};
  if (record.rate_choice) fields.emplace_back("rate_search", to_json(*record.rate_choice));
  if (!record.extensions.empty())
    fields.emplace_back("extensions", Json::Array(record.extensions.begin(), record.extensions.end()));
  for (const auto& [name, member] : kOptionalFields) {
    if (!(record.*member).is_null()) fields.emplace_back(name, record.*member);
  }
  return fields;
}

RunRecord run_record_in(const fs::path& folder) {
  RunRecord record;
  const std::optional<Manifest> manifest = sound_manifest(folder);
  if (manifest && manifest->content.find("run") != nullptr)
    read_run_fields(JsonField(manifest->content, (folder / kManifestFile).string()), folder, record);
  return record;
}

std::optional<int64_t> result_step_in(const fs::path& folder) {
  const std::optional<Manifest> manifest = sound_manifest(folder);
  if (!manifest) return std::nullopt;
  const JsonField step = JsonField(manifest->content, (folder / kManifestFile).string())["result_step"];
  return step ? std::optional(step.integer_in(0, kMostSteps)) : std::nullopt;
}

Json resume_field(const RunRecord& record, const Progress& progress, int64_t optimizer_updates) {
  Json plan;
  for (const auto& [name, size] : kPlanSizes) plan.set(name, record.plan.*size);
  plan.set("keeps_branches", record.plan.keeps_branches);
  if (record.plan.generation.texts > 0) {
    Json sizes;
    for (const auto& [name, size] : kGenerationSizes) sizes.set(name, record.plan.generation.*size);
    plan.set("generation", sizes);
  }
  Json field = Json::Object{{"progress", progress_to_json(progress)},
                            {"optimizer_updates", optimizer_updates},
                            {"plan", plan},
                            {"computed_by", record.computed_by},
                            {"precision", record.precision},
                            {"template_time", record.template_time},
                            {"inherited_steps", record.inherited_steps},
                            {"data_settings", record.data_settings}};
  if (record.batch_ranks > 1) field.set("batch_ranks", record.batch_ranks);
  if (record.first_version != kFormatVersion) field.set("first_version", record.first_version);
  if (!record.revised_data.is_null()) field.set("revised_data", record.revised_data);
  return field;
}

std::optional<Checkpoint> find_checkpoint(const RunConfig& config, const Notify& notify) {
  if (config.saving.resume_from.empty() && !config.saving.auto_resume) return std::nullopt;
  std::vector<CheckpointFolder> folders = candidates(config);
  if (folders.empty()) {
    notify(fmt::format("{} has no checkpoint to resume, so the run starts at step 1", config.output_dir.string()));
    return std::nullopt;
  }
  std::ranges::reverse(folders);
  for (const CheckpointFolder& folder : folders) {
    const Inspection inspection = inspect_folder(folder.path);
    if (inspection.problems.empty()) return read_checkpoint(folder.path, inspection.manifest);
    std::string text = fmt::format("{} is damaged, and is skipped:", folder.path.string());
    for (const std::string& problem : inspection.problems) text += "\n  " + problem;
    notify(text);
  }
  refuse({ErrorCode::DamagedFiles},
         "{}: there is no whole checkpoint to resume; restore one, or start afresh in another `output_dir`",
         folders.front().path.parent_path().string());
}

int batch_ranks_to_resume(const Checkpoint& checkpoint, const RunConfig& config, const Notify& notify) {
  const int before = checkpoint.record.batch_ranks;
  const int now = config.ranks.sharding.ranks;
  if (checkpoint.is_foreign() || before == now) return now;
  const JsonField run(checkpoint.record.run, (checkpoint.folder / kManifestFile).string());
  const int64_t micro_batches = run["settings"]["gradient_accumulation_steps"].integer();
  if (config.batch.gradient_accumulation_steps / now * before != micro_batches) return now;
  notify(fmt::format("the run began on {} rank{} and now has {}; a step keeps its size, of {} micro-batch{} in all",
                     before, before == 1 ? "" : "s", now, micro_batches, micro_batches == 1 ? "" : "es"));
  return before;
}

int64_t first_length_of(const Checkpoint& checkpoint) {
  const JsonField run(checkpoint.record.run, (checkpoint.folder / kManifestFile).string());
  return run["settings"]["max_steps"].integer_in(1, kMostSteps);
}

std::vector<int64_t> extensions_to_resume(const Checkpoint& checkpoint, int64_t steps, const RunConfig& config) {
  std::vector<int64_t> extensions = checkpoint.record.extensions;
  const int64_t length = extensions.empty() ? first_length_of(checkpoint) : extensions.back();
  if (steps > length && checkpoint.progress.step == length) extensions.push_back(steps);
  if (!extensions.empty() && extensions.back() != steps) {
    const int64_t earlier = extensions.size() > 1 ? extensions[extensions.size() - 2] : first_length_of(checkpoint);
    std::vector<SuggestedOption> back = {
        {"resume_from_checkpoint", checkpoint.folder.parent_path() / checkpoint_name(earlier)}};
    if (config.saving.auto_resume) back.push_back({"auto_resume_from_checkpoints", "false"});
    refuse({ErrorCode::RunChanged, back},
           "{}: `max_steps` (also set by `num_epochs`) was extended to {}, and is {}; undo that, or to go back to "
           "where that extension began, give",
           config.place_of("max_steps"), length, steps);
  }
  return extensions;
}

void keep_revised_run(const Checkpoint& checkpoint, int64_t revised_rows, RunRecord& now, Timetable& timetable,
                      const Notify& notify) {
  const JsonField before(checkpoint.record.run, (checkpoint.folder / kManifestFile).string());
  const Json data = JsonField(now.run, "")["data"].json();
  const Json& accepted = checkpoint.record.revised_data;
  if (data == before["data"].json() || (accepted.is_null() ? revised_rows == 0 : data != accepted)) return;
  now.revised_data = data;
  now.run.set("data", before["data"].json());
  timetable.total_steps = before["settings"]["max_steps"].integer();
  timetable.warmup_steps = before["settings"]["warmup_steps"].integer();
  if (!accepted.is_null()) return;
  notify(fmt::format(
      "{} is of an earlier release, and this one reads or masks {} of its rows differently. The run goes on with the "
      "corrected samples and its old number of steps, so it is no longer byte-exact",
      checkpoint.folder.string(), revised_rows));
}

void check_same_run(const Checkpoint& checkpoint, const RunRecord& now, const RunConfig& config) {
  const JsonField before(checkpoint.record.run, (checkpoint.folder / kManifestFile).string());
  const JsonField current(now.run, "");
  Json settings = current["settings"].json();
  if (now.precision == checkpoint.record.precision) {
    settings.set("bf16", before["settings"]["bf16"].json());  // Any difference is the device's doing.
  }
  std::vector<std::string> changes = changed_settings(before["settings"], settings, config);
  if (before["data"].json() != current["data"].json())
    changes.push_back(describe_data_change(before["data"], checkpoint, now, config));
  if (before["model"].json() != current["model"].json()) {
    changes.push_back(config.place_of("base_model") + ": `base_model` has other weights or another config.json");
  }
  refuse_changes(checkpoint, changes);
}

void note_inexact_resume(const Checkpoint& checkpoint, const RunRecord& now, const Notify& notify) {
  const std::string name = checkpoint.folder.string();
  if (checkpoint.is_foreign()) {
    notify(
        fmt::format("another trainer wrote {}: its weights, step and schedule go on, with fresh optimizer moments "
                    "and Burnish's order of samples. Only `max_steps` changes the schedule's length",
                    name));
    return;
  }
  if (!checkpoint.optimizer_updates) {
    notify(
        fmt::format("{} was saved with `save_only_model`, so the run goes on with fresh optimizer moments and is no "
                    "longer byte-exact",
                    name));
  }
  if (checkpoint.record.computed_by != now.computed_by) {
    notify(fmt::format("{} comes from {}, and this is {}, so the run may be no longer byte-exact", name,
                       checkpoint.record.computed_by, now.computed_by));
  }
}

bool starts_and_ends_alike(const RunRecord& one, const RunRecord& other) {
  const auto start_of = [](const RunRecord& record) {
    const Json* start = record.result.find("start");
    return start != nullptr ? JsonField(*start, "")["weights"].string_or("") : "";
  };
  return start_of(one) == start_of(other) && one.best_rules == other.best_rules;
}

void refuse_changes(const Checkpoint& checkpoint, const std::vector<std::string>& changes) {
  if (changes.empty()) return;
  std::string list;
  for (const std::string& change : changes) list += "\n  " + change;
  const std::vector<fs::path> beside = names_in_folder(with_parent(checkpoint.folder).parent_path());
  const bool has_failed =
      std::ranges::any_of(beside, [](const fs::path& name) { return name.string().starts_with(kFailedRunPrefix); });
  Diagnostic refusal{.place = checkpoint.folder,
                     .problem = "cannot be resumed, because the run has changed:" + list,
                     .code = ErrorCode::RunChanged};
  if (has_failed) {
    refusal.problem += "\nThat run failed";
    refusal.remedy = "to start afresh, add";
    refusal.suggestions = {{"auto_resume_from_checkpoints", "false"}};
  } else {
    refusal.problem +=
        "\nA run goes on only as it began. It can be extended once it has taken all its steps, "
        "but not if it has stopped early";
    refusal.remedy =
        "undo that, or start a new run from its weights, with `lora_model_dir` (or, for a whole model, `base_model`) "
        "and another `output_dir`";
  }
  throw InputError(std::move(refusal));
}

}  // namespace burnish
