// What a checkpoint records beside its tensors, and how a run goes on from one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "config/run_config.h"
#include "core/notify.h"
#include "results/manifest.h"
#include "run/training_log.h"

namespace burnish {

/// How `learning_rate: auto` chose.
struct RateChoice {
  struct Trial {
    double rate = 0;
    double figure = 0;  ///< Infinite if the trial was not finite.
  };

  double rate = 0;
  std::string measure;  ///< What the figures are: "loss" or "drift".
  int64_t trial_steps = 0;
  std::vector<Trial> trials;
};

/// What all checkpoints of a run have in common.
struct RunRecord {
  Json run;     ///< `settings`, `data` and `model`, from results/identity.h. Equal in equal runs.
  Json result;  ///< A ResultRecord.
  Json data_settings;
  /// The format of the run's first checkpoint. A run of format 1 keeps the samples and steps that it had.
  int64_t first_version = kFormatVersion;
  Json revised_data;  ///< If that could not be: the fingerprint of its samples now, while `run` keeps the old one.
  std::string computed_by;  ///< Another device or release may round differently.
  std::string precision;    ///< What the config asked for, which the device may not have had.
  Plan plan;
  int64_t template_time = 0;    ///< As in DataOptions.
  int64_t inherited_steps = 0;  ///< The length of another trainer's schedule, if the run took one over.
  int batch_ranks = 1;          ///< What `gradient_accumulation_steps` was multiplied by.
  std::optional<RateChoice> rate_choice;
  /// The run's steps after each time that it was extended. `run` keeps the length that it first had.
  std::vector<int64_t> extensions;
  /// Settings that may change when a run is resumed, and yet decide how it ends. Each is null unless it is in use.
  Json best_rules;
  Json watchdog_rules;
};

/// RunRecord::run once `auto` has chosen.
Json with_rate(Json run, double rate);

/// The manifest's fields that all of a run's saves have.
Json::Object run_fields(const RunRecord& record);

/// The parts of a record that those give, for a folder's result or checkpoint. `run` is null if it has none.
RunRecord run_record_in(const std::filesystem::path& folder);

/// The step of a result's weights, if its evaluations chose them.
std::optional<int64_t> result_step_in(const std::filesystem::path& folder);

/// The manifest's `resume`, for a run that stands at `progress`.
Json resume_field(const RunRecord& record, const Progress& progress, int64_t optimizer_updates);

/// A whole checkpoint.
struct Checkpoint {
  std::filesystem::path folder;
  Progress progress;
  RunRecord record;                          ///< Another trainer's has only `inherited_steps`.
  std::optional<int64_t> optimizer_updates;  ///< Nothing if it has no optimizer state that Burnish reads.

  bool is_foreign() const { return record.run.is_null(); }
  bool began_in_version_1() const { return record.first_version == 1; }
};

/// The checkpoint that the config asks to resume, if any. A damaged one is named in a notice, and gives way to the one
/// before it. Throws an InputError if there are checkpoints and none is whole.
std::optional<Checkpoint> find_checkpoint(const RunConfig& config, const Notify& notify);

/// The ranks whose micro-batches make a step. On another number than before, a step keeps the size that it had, unless
/// the config sees to that itself.
int batch_ranks_to_resume(const Checkpoint& checkpoint, const RunConfig& config, const Notify& notify);

/// The length that the checkpoint's run began with.
int64_t first_length_of(const Checkpoint& checkpoint);

/// RunRecord::extensions for a run of so many steps that goes on from one of Burnish's checkpoints. Only the checkpoint
/// of a run's last step can be extended.
std::vector<int64_t> extensions_to_resume(const Checkpoint& checkpoint, int64_t steps, const RunConfig& config);

/// For a run that began in format 1, and of which `revised_rows` may now give other samples. If the data has changed
/// for that reason, the run keeps its identity, length and warm-up, and a notice says so.
void keep_revised_run(const Checkpoint& checkpoint, int64_t revised_rows, RunRecord& now, Timetable& timetable,
                      const Notify& notify);

/// Throws an InputError that names each difference in settings, data and base model.
void check_same_run(const Checkpoint& checkpoint, const RunRecord& now, const RunConfig& config);

/// Gives a notice if the checkpoint lacks something or comes from elsewhere, so that the run may not be byte-exact.
void note_inexact_resume(const Checkpoint& checkpoint, const RunRecord& now, const Notify& notify);

/// Whether both began with the same adapter and choose their result alike, neither of which resuming needs.
bool starts_and_ends_alike(const RunRecord& one, const RunRecord& other);

/// Throws an InputError that lists the changes, if there are any.
void refuse_changes(const Checkpoint& checkpoint, const std::vector<std::string>& changes);

}  // namespace burnish
