#include "session/chat_generator.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "io/notices.h"
#include "session/find_prompting.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

constexpr int64_t kUsualContext = 4096;
constexpr int64_t kLongestContext = int64_t{1} << 24;

int64_t context_of(const ChatOptions& options, const RunConfig& config, const ModelConfig& model, Observer& observer) {
  if (options.context == 0) return std::min(model.max_positions, std::max(kUsualContext, config.data.sequence_len));
  if (options.context < 2 || options.context > kLongestContext)
    refuse("`context` must be from 2 to {}, but is {}", kLongestContext, options.context);
  if (options.context > model.max_positions)
    observer.on_notice(
        fmt::format("the context has {} tokens, but the model was made for {}", options.context, model.max_positions));
  return options.context;
}

}  // namespace

ChatModel::ChatModel(const RunConfig& given, bool is_result, const ChatOptions& options, Observer& observer)
    : compute(open_compute(given.device, notices_to(observer))),
      model(given, Purpose::Ask, observer),
      prompting(prompting_of_model(model.run_config(), model.source(), is_result, observer)),
      stop_tokens(prompting.stop_tokens(model.config())),
      context(context_of(options, given, model.config(), observer)) {
  const bool is_plain = options.raw || prompting.chat_template() == nullptr;
  if (is_plain && !options.system.empty())
    refuse("without a chat template, a prompt is plain text, which has no place for `system`; put it in the prompt");
}

bool ChatModel::holds_base() const {
  return !model.run_config().lora_model_dir.empty() && model.lora().saved.empty() && model.lora().tokens.empty();
}

void ChatModel::load(int generators, Observer& observer) {
  const Needs needs{.longest_sample = context, .step_tokens = context, .generators = generators};
  session.emplace(plan_session(compute, model, needs, notices_to(observer)), model);
}

ChatGenerator::ChatGenerator(ChatModel& model, bool adapters_off, const ChatOptions& options)
    : model_(model), options_(options), generator_(model.session->trainer().generator(adapters_off)) {}

std::vector<int32_t> ChatGenerator::encode(const std::string& question, size_t first_message) const {
  const Prompting& prompting = model_.prompting;
  const TokenizerFiles& files = model_.model.tokenizer();
  if (options_.raw || prompting.chat_template() == nullptr) return files.encode_start(question).ids;
  Json::Array messages(history_.begin() + static_cast<ptrdiff_t>(first_message), history_.end());
  if (!options_.system.empty()) messages.insert(messages.begin(), chat_message("system", options_.system));
  messages.push_back(chat_message("user", question));
  return files.encode_start(prompting.render(std::move(messages), true).text).ids;
}

Continuation ChatGenerator::start_answer(const std::string& question, uint64_t number, const Notify& notify) {
  if (!tokenizer::is_valid_utf8(question) || !tokenizer::is_valid_utf8(options_.system))
    refuse("the prompt is not valid UTF-8; check the terminal's encoding");
  const int64_t context = model_.context;
  const int64_t room = std::min(options_.answer.max_new_tokens, std::max<int64_t>(context / 4, 1));
  std::vector<int32_t> prompt = encode(question, left_out_ = 0);
  while (std::ssize(prompt) + room > context && left_out_ < history_.size()) prompt = encode(question, left_out_ += 2);
  if (prompt.empty()) refuse("the prompt is empty; give the model something to continue");
  if (std::ssize(prompt) >= context)
    refuse("the prompt has {} tokens, which fill the context of {}; raise `context`", prompt.size(), context);
  if (left_out_ > 0)
    notify(
        fmt::format("the context of {} tokens is full, so the oldest {} messages are forgotten", context, left_out_));
  return {generator_,
          std::move(prompt),
          {model_.model.tokenizer().tokenizer(), model_.stop_tokens, options_.answer,
           key_of_answer(model_.model.run_config().batch.seed, number)}};
}

void ChatGenerator::remember(const std::string& question, const std::string& reply) {
  if (options_.raw || model_.prompting.is_single_turn() || model_.prompting.chat_template() == nullptr) return;
  history_.erase(history_.begin(), history_.begin() + static_cast<ptrdiff_t>(left_out_));
  history_.push_back(chat_message("user", question));
  history_.push_back(chat_message("assistant", reply));
}

}  // namespace burnish
