#include "burnish/chat.h"

#include <algorithm>
#include <deque>

#include "core/error.h"
#include "generate/answer_options.h"
#include "io/notices.h"
#include "session/chat_generator.h"

namespace burnish {

class Chat::State {
 public:
  State(const ConfigSource& source, ChatOptions options, Observer& observer)
      : options_(std::move(options)),
        observer_(observer),
        models_(source, options_.models, {options_.context}, observer) {
    const bool compares = options_.models == ChatOptions::Models::Both;
    ChatModel& model = models_.asked();
    ChatModel* base = models_.separate_base();
    ChatGenerator::check_options(model, options_);
    if (base != nullptr) ChatGenerator::check_options(*base, options_);
    model.load(compares && base == nullptr ? 2 : 1, {}, observer);
    if (base != nullptr) base->load(1, {}, observer);
    if (compares) generators_.emplace_back(base != nullptr ? *base : model, base == nullptr, options_);
    generators_.emplace_back(model, false, options_);
    observer.on_status(fmt::format("Asking {}{}, using {}", compares ? models_.base_name() + " and " : "",
                                   model.model.source().description(), model.compute.description()));
  }

  /// The messages may be the `results` of so many calls. A base that made other calls then says nothing.
  std::vector<Answer> answer(const Json::Array& messages, size_t results, const Listener& listener) {
    std::vector<std::unique_ptr<Continuation>> growing(generators_.size());
    bool is_wanted = true;
    for (size_t i = 0; i < growing.size(); ++i) {
      if (results == 0 || generators_[i].open_calls() == results) {
        growing[i] = generators_[i].start_answer(messages, asked_, notices_to(observer_));
      } else if (listener) {
        is_wanted = listener({i, "", true});
      }
    }
    ++asked_;
    const auto grows = [](const auto& answer) { return answer && !answer->has_ended(); };
    while (is_wanted && std::ranges::any_of(growing, grows)) {
      for (size_t i = 0; i < growing.size() && is_wanted; ++i) {
        if (!grows(growing[i])) continue;
        const std::string text = growing[i]->advance();
        is_wanted = !listener || listener({i, text, growing[i]->has_ended()});
      }
    }
    std::vector<Answer> answers(growing.size());
    for (size_t i = 0; i < growing.size(); ++i) {
      if (growing[i]) answers[i] = generators_[i].remember(messages, *growing[i]);
    }
    return answers;
  }

  void check_results(size_t results) const {
    if (const size_t calls = generators_.back().open_calls(); results == 0 || calls != results)
      refuse("the last answer made {} tool calls, so it cannot take {} results", calls, results);
  }

  void restart() {
    for (ChatGenerator& generator : generators_) generator.forget();
  }

 private:
  ChatOptions options_;
  Observer& observer_;
  AskedModels models_;
  std::deque<ChatGenerator> generators_;
  uint64_t asked_ = 0;
};

Chat::Chat(const ConfigSource& source, const ChatOptions& options, Observer& observer) {
  check_answer_options(options.answer);
  state_ = std::make_unique<State>(source, options, observer);
}

Chat::~Chat() = default;

std::vector<Answer> Chat::ask(const std::string& question, const Listener& listener) {
  return state_->answer(Json::Array(1, chat_message("user", question)), 0, listener);
}

std::vector<Answer> Chat::give_results(std::span<const std::string> results, const Listener& listener) {
  state_->check_results(results.size());
  return state_->answer(tool_messages(results), results.size(), listener);
}

void Chat::restart() { state_->restart(); }

}  // namespace burnish
