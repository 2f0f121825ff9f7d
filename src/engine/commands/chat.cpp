#include "burnish/chat.h"

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "engine/generation/sampling.h"
#include "engine/generation/speaker.h"
#include "engine/notices.h"
#include "io/files.h"

namespace burnish {
namespace {

using Models = ChatOptions::Models;

/// The config, changed to name what it has trained. Nothing if there is no such result, or it is of another base.
std::optional<RunConfig> with_result(RunConfig config, const ConfigSource& source) {
  if (!config.lora_model_dir.empty()) return config;
  if (config.is_full()) {
    const bool names_model = std::ranges::count(source.overrides, "base_model", &Override::key) > 0;
    if (names_model || !path_exists(saved_file(config.output_dir, "config.json"))) return std::nullopt;
    config.base_model = config.output_dir;
    config.revision.clear();
    return config;
  }
  const std::filesystem::path file = saved_file(config.output_dir, kAdapterConfigFile);
  if (!path_exists(file)) return std::nullopt;
  const Json adapter = read_json(file);
  if (JsonField(adapter, file)["base_model_name_or_path"].string_or("") != config.base_model) return std::nullopt;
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
    const std::optional<RunConfig> tuned = options_.models == Models::Base ? std::nullopt : with_result(base, source);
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
