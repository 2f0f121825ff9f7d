#include "run/held_model.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "io/notices.h"
#include "platform/files.h"
#include "results/identity.h"
#include "results/inspection.h"
#include "session/find_prompting.h"

namespace burnish {
namespace {

bool computes_alike(const DeviceConfig& one, const DeviceConfig& other) {
  return one.device == other.device && one.precision == other.precision && one.products == other.products;
}

bool is_same_device(const DeviceConfig& one, const DeviceConfig& other) {
  return computes_alike(one, other) && one.threads == other.threads && one.memory_limit == other.memory_limit &&
         one.reference_ops == other.reference_ops;
}

}  // namespace

HeldModel::HeldModel(const RunConfig& config, Purpose purpose, Observer& observer)
    : observer_(observer), trains_(is_training(purpose)), model_(config, purpose, observer) {
  if (config.ranks.sharding.ranks > 1)
    refuse("{}: a model in your own loop is on one device; only `train` uses more", config.place_of("devices"));
  model_.fetch();
}

const std::shared_ptr<const Prompting>& HeldModel::prompting() {
  if (!prompting_)
    prompting_ = std::make_shared<Prompting>(prompting_of_model(config(), model_.source(), false, observer_));
  return prompting_;
}

void HeldModel::suspend(const DeviceConfig* next) {
  suspended_.reset();
  if (session_ && is_changed_)
    model_.replace_values(std::make_shared<TrainedValues>(session_->trainer(), session_->plan().spec, model_.config()));
  std::shared_ptr<Session> ended = std::move(session_);
  if (!ended || next == nullptr || !is_same_device(ended->plan().compute.config, *next)) return;
  ended->trainer().suspend();
  suspended_ = std::move(ended);
}

std::shared_ptr<Session> HeldModel::open_session(const SessionPlan& plan) {
  if (std::shared_ptr<Session> earlier = std::move(suspended_); earlier && earlier->replan(plan)) return earlier;
  return std::make_shared<Session>(plan, model_);
}

Needs HeldModel::own_needs() const {
  Needs needs = needs_of_training(config(), config().batch, config().data.sequence_len);
  needs.preference = {};
  needs.generators = 1;
  needs.demand = own_demand_;
  needs.largest_image = largest_image_;
  needs.trainer.trains = trains_;
  needs.trainer.can_replan = true;
  if (suspended_) needs.budget = suspended_->plan().budget;
  return needs;
}

Session& HeldModel::own_session() {
  if (is_fitting_) refuse("`fit` is training this model; a callback may generate, score, read and save, but not train");
  if (session_ && is_own_session_) return *session_;
  suspend(&config().device);
  const Notify notify = notices_to(observer_);
  const Compute compute = suspended_ ? suspended_->plan().compute : open_compute(config().device, notify);
  session_ = open_session(plan_session(compute, model_, own_needs(), notify));
  is_own_session_ = true;
  model_.replace_values(nullptr);
  if (trains_) session_->trainer().zero_gradients();
  if (const std::optional<LoopState> state = std::exchange(loop_state_, std::nullopt)) {
    const bool had_gradients = std::exchange(has_gradients_, false);
    state->write_to(session_->trainer());
    has_gradients_ = had_gradients;
  }
  return *session_;
}

void HeldModel::note_update() {
  is_changed_ = true;
  fingerprint_.clear();
  saved_in_.clear();
  if (last_run_) last_run_->is_overtaken = true;
}

void HeldModel::make_room_for_image(int64_t tokens) {
  const int64_t planned = session_ ? session_->plan().workload.largest_image : 0;
  if (is_fitting_ && session_ && tokens > planned) {
    refuse("the image takes {} tokens, but this run's memory is planned for {}; add it to the evaluation data", tokens,
           planned);
  }
  if (is_fitting_) return;
  const int64_t before = largest_image_;
  if (tokens <= planned) {
    largest_image_ = std::max(before, tokens);
    return;
  }
  put_loop_aside();
  model_.see_images();
  // Ever larger images make a new plan only a few times.
  largest_image_ =
      tokens <= before ? before : std::max(tokens, std::min(before + before / 2, config().data.sequence_len));
  is_own_session_ = false;
  try {
    own_session();
  } catch (const Error&) {
    largest_image_ = before;
    throw;
  }
}

Session& HeldModel::session_for(int64_t text, int64_t context) {
  if (!is_fitting_) {
    const bool serves = session_ && text <= session_->plan().longest_text() && context <= session_->plan().context();
    return serves ? *session_ : own_session();
  }
  if (!session_) refuse("`fit` has not loaded the model yet; use it when a step or an evaluation is reported");
  if (!session_->trainer().ranks().is_alone()) refuse("a callback cannot use a model that trains on several ranks");
  if (const int64_t longest = session_->plan().longest_text(); text > longest) {
    refuse("the text has {} tokens, but this run's memory is planned for {}; cut it, or add it to the evaluation data",
           text, longest);
  }
  return *session_;
}

Session& HeldModel::session_with_room(const GenerationDemand& demand) {
  const bool is_larger = demand.texts > own_demand_.texts || demand.mean > 2 * own_demand_.mean;
  if (trains_ || demand.texts == 1 || !is_larger) return *session_;
  own_demand_ = {.texts = std::max(demand.texts, own_demand_.texts), .mean = std::max(demand.mean, own_demand_.mean)};
  is_own_session_ = false;
  return own_session();
}

TrainResult HeldModel::fit(RunRanks& processes, const std::optional<ChatTemplates>& templates) {
  require_base_folder();
  const Before before = begin_run(processes, templates);
  try {
    TrainResult result = train_with(processes, this);
    end_run(before);
    return result;
  } catch (...) {
    end_run(before);
    throw;
  }
}

void HeldModel::put_loop_aside() {
  if (!session_ || !is_own_session_) return;
  Trainer& trainer = session_->trainer();
  if (!has_gradients_ && trainer.optimizer().updates() == 0) return;
  if (LoopState::fits_host(trainer)) {
    loop_state_.emplace(trainer);
    return;
  }
  has_gradients_ = false;
  observer_.on_notice(
      "the host has no room to keep your loop's gradients and optimizer, so they go even if `fit` fails");
}

HeldModel::Before HeldModel::begin_run(RunRanks& processes, const std::optional<ChatTemplates>& templates) {
  put_loop_aside();

  // A new adapter takes its first values from the run's seed, so it is loaded again if that is another.
  const bool starts_anew = !is_changed_ && processes.config().batch.seed != config().batch.seed;
  const bool keeps_weights = processes.ranks().is_alone() && !starts_anew;
  suspend(keeps_weights ? &processes.config().device : nullptr);

  const Before before{model_.replaced_values(), model_.tokenizer().templates(), prompting_};
  run_ = {};
  run_.output_dir = processes.config().output_dir;
  run_.start.values = before.values;
  run_.start.fingerprint = before.values && fingerprint_.empty() ? before.values->hash() : fingerprint_;
  run_.start.saved_in = saved_in_;
  // Trained weights go on with the prompts that they were trained on.
  run_.start.templates = templates.value_or(before.values && prompting_ ? prompting_->templates() : before.templates);
  if (templates) model_.source().replace_templates(*templates);
  is_fitting_ = true;
  return before;
}

void HeldModel::end_run(const Before& before) {
  is_fitting_ = false;
  if (std::exchange(run_, {}).has_trained) return;
  session_.reset();
  suspended_.reset();
  model_.replace_values(before.values);
  model_.source().replace_templates(before.templates);
  prompting_ = before.prompting;
}

ModelLender::Loan HeldModel::lend(const Checkpoint* resumed) {
  if (resumed != nullptr && last_run_ && resumed->record.run == last_run_->identity) {
    if (last_run_->is_overtaken) {
      refuse({.suggestions = {{"auto_resume_from_checkpoints", "false"}}},
             "{}: resuming it would undo the steps that the model has taken since; open the model again to resume, or "
             "to train on from the present weights, name no checkpoint and add",
             resumed->folder.string());
    }
    run_.start = last_run_->start;
    if (last_run_->has_reference) suspended_.reset();  // That is the start, and the device has later weights.
  }
  model_.replace_values(run_.start.values);
  model_.source().adopt_templates(run_.start.templates);
  return {model_, run_.start.fingerprint, run_.start.saved_in, config().data.sequence_len};
}

void HeldModel::on_loaded(std::shared_ptr<Session> session, const Prompting& prompting, const RunRecord& record) {
  session_ = std::move(session);
  is_own_session_ = false;
  prompting_ = std::make_shared<Prompting>(prompting);
  run_.identity = record.run;
  // A checkpoint replaces all the values, so only a reference model needs those of the start again.
  run_.has_reference = session_->plan().workload.preference.has_reference();
  if (!run_.has_reference) run_.start.values.reset();
  last_run_ = run_;
}

void HeldModel::on_trained() {
  run_.has_trained = is_changed_ = true;
  has_gradients_ = false;
  loop_state_.reset();
  fingerprint_.clear();
  saved_in_.clear();
  model_.replace_values(nullptr);
  const bool is_alone = session_->trainer().ranks().is_alone();
  if (!is_alone || !computes_alike(session_->plan().compute.config, config().device)) suspend(nullptr);
}

void HeldModel::on_saved(const std::filesystem::path& folder, Ranks& ranks) {
  fingerprint_ = ranks.exchange(ranks.is_first() ? fingerprint_of(folder) : "").front();
  saved_in_ = folder;
}

void HeldModel::require_base_folder() const {
  if (path_exists(model_.folder())) return;
  refuse(
      "{}: the base model's folder is no longer there; restore it, or go back to the working folder in which the model "
      "was opened",
      model_.folder().string());
}

std::string HeldModel::fingerprint_of(const std::filesystem::path& folder) const {
  return config().is_full() ? model_fingerprint(folder) : StartingAdapter::weights_of(folder);
}

bool HeldModel::is_writing(const std::filesystem::path& folder) const {
  return is_fitting_ && is_same_folder(folder, run_.output_dir);
}

bool HeldModel::is_saved_in(const std::filesystem::path& folder) const {
  return !is_fitting_ && !fingerprint_.empty() && last_run_ && run_of(folder) == last_run_->identity &&
         !has_unfinished_run(folder) && inspect_folder(folder).problems.empty() &&
         fingerprint_of(folder) == fingerprint_;
}

}  // namespace burnish
