#include "burnish/chat.h"

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "engine/generation/sampling.h"
#include "engine/generation/speaker.h"
#include "engine/notices.h"
#include "engine/recovery/inspection.h"
#include "io/files.h"

namespace burnish {
namespace {

using Models = ChatOptions::Models;

void note_unfinished_run(const RunConfig& config, const Notify& notify) {
  const std::vector<CheckpointFolder> checkpoints = list_checkpoints(config.output_dir);
  if (checkpoints.empty()) return;
  notify(fmt::format("the run in {} has not finished; to ask its last checkpoint, add `{} {}`",
                     config.output_dir.string(), config.is_full() ? "--base-model" : "--lora-model-dir",
                     checkpoints.back().path.string()));
}

/// The config, changed to name what it has trained. Nothing if there is no such result, or it is of another base.
std::optional<RunConfig> with_result(RunConfig config, const ConfigSource& source, const Notify& notify) {
  if (!config.lora_model_dir.empty()) return config;
  if (config.is_full() && std::ranges::count(source.overrides, "base_model", &Override::key) > 0) return std::nullopt;
  const std::filesystem::path file =
      saved_file(config.output_dir, config.is_full() ? "config.json" : kAdapterConfigFile);
  if (!path_exists(file)) {
    note_unfinished_run(config, notify);
    return std::nullopt;
  }
  if (config.is_full()) {
    config.base_model = config.output_dir;
    config.revision.clear();
    return config;
  }
  const Json adapter = read_json(file);
  const std::string base = JsonField(adapter, file)["base_model_name_or_path"].string_or("");
  if (std::error_code missing;
      base != config.base_model && !std::filesystem::equivalent(base, config.base_model, missing)) {
    notify(fmt::format("the adapter in {} is left out, since it was trained from {}; to add it, set `lora_model_dir`",
                       config.output_dir.string(), base));
    return std::nullopt;
  }
  config.lora_model_dir = config.output_dir;
  return config;
}

std::string name_of(const RunConfig& config) {
  return config.lora_model_dir.empty() ? config.base_model : config.lora_model_dir.string();
}

}  // namespace

class Chat::State {
 public:
  State(const ConfigSource& source, ChatOptions options, Observer& observer)
      : options_(std::move(options)), observer_(observer) {
    check_answer_options(options_.answer);
    RunConfig base = read_run_config(source, notices_to(observer));
    const std::optional<RunConfig> tuned =
        options_.models == Models::Base ? std::nullopt : with_result(base, source, notices_to(observer));
    base.lora_model_dir.clear();
    const bool compares = options_.models == Models::Both;
    if (compares && !tuned) {
      refuse("{}: {} holds nothing that was trained from {}; train first, or set `lora_model_dir`",
             base.place_of("output_dir"), base.output_dir.string(), base.base_model);
    }
    ChatModel& model = models_.emplace_back(tuned.value_or(base), options_, observer);
    const bool shares = compares && model.holds_base();
    model.load(shares ? 2 : 1, observer);
    if (compares && !shares) models_.emplace_back(base, options_, observer).load(1, observer);
    if (compares) speakers_.emplace_back(models_.back(), shares, options_);
    speakers_.emplace_back(model, false, options_);
    observer.on_status(fmt::format("Asking {}{}, using {}", compares ? base.base_model + " and " : "",
                                   name_of(model.config), model.compute.description()));
  }

  std::vector<Answer> ask(const std::string& question, const Listener& listener) {
    std::vector<Continuation> growing;
    growing.reserve(speakers_.size());
    for (Speaker& speaker : speakers_) growing.push_back(speaker.start_answer(question, asked_, notices_to(observer_)));
    ++asked_;
    bool is_wanted = true;
    while (is_wanted && !std::ranges::all_of(growing, &Continuation::has_ended)) {
      for (size_t i = 0; i < growing.size() && is_wanted; ++i) {
        if (growing[i].has_ended()) continue;
        const std::string text = growing[i].advance();
        is_wanted = !listener || listener({i, text, growing[i].has_ended()});
      }
    }
    std::vector<Answer> answers;
    for (size_t i = 0; i < growing.size(); ++i) {
      speakers_[i].remember(question, growing[i].reply());
      answers.push_back(growing[i].answer());
    }
    return answers;
  }

  void restart() {
    for (Speaker& speaker : speakers_) speaker.forget();
  }

 private:
  ChatOptions options_;
  Observer& observer_;
  std::deque<ChatModel> models_;
  std::deque<Speaker> speakers_;
  uint64_t asked_ = 0;
};

Chat::Chat(const ConfigSource& source, const ChatOptions& options, Observer& observer)
    : state_(std::make_unique<State>(source, options, observer)) {}

Chat::~Chat() = default;

std::vector<Answer> Chat::ask(const std::string& question, const Listener& listener) {
  return state_->ask(question, listener);
}

void Chat::restart() { state_->restart(); }

}  // namespace burnish
