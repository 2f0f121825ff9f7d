#include "burnish/chat.h"

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "generate/sampling.h"
#include "io/notices.h"
#include "results/choice.h"
#include "session/chat_generator.h"

namespace burnish {
namespace {

using Models = ChatOptions::Models;

}  // namespace

class Chat::State {
 public:
  State(const ConfigSource& source, ChatOptions options, Observer& observer)
      : options_(std::move(options)), observer_(observer) {
    check_answer_options(options_.answer);
    const RunConfig config = read_run_config(source, notices_to(observer));
    const RunConfig base = without_adapter(config);
    const RunConfig tuned = options_.models == Models::Base ? base : with_result(config, Purpose::Ask, observer);
    const bool is_result = !tuned.lora_model_dir.empty() || tuned.base_model != base.base_model;
    const bool compares = options_.models == Models::Both;
    if (compares && !is_result) {
      refuse("{}: {} holds nothing that was trained from {}; train first, or set `lora_model_dir`",
             base.place_of("output_dir"), base.output_dir.string(), base.base_model);
    }
    ChatModel& model = models_.emplace_back(tuned, is_result, options_, observer);
    const bool shares = compares && model.holds_base();
    model.load(shares ? 2 : 1, observer);
    if (compares && !shares) models_.emplace_back(base, false, options_, observer).load(1, observer);
    if (compares) generators_.emplace_back(models_.back(), shares, options_);
    generators_.emplace_back(model, false, options_);
    observer.on_status(fmt::format("Asking {}{}, using {}", compares ? base.base_model + " and " : "",
                                   model.model.source().description(), model.compute.description()));
  }

  std::vector<Answer> ask(const std::string& question, const Listener& listener) {
    std::vector<Continuation> growing;
    growing.reserve(generators_.size());
    for (ChatGenerator& generator : generators_)
      growing.push_back(generator.start_answer(question, asked_, notices_to(observer_)));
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
      generators_[i].remember(question, growing[i].reply());
      answers.push_back(growing[i].answer());
    }
    return answers;
  }

  void restart() {
    for (ChatGenerator& generator : generators_) generator.forget();
  }

 private:
  ChatOptions options_;
  Observer& observer_;
  std::deque<ChatModel> models_;
  std::deque<ChatGenerator> generators_;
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
