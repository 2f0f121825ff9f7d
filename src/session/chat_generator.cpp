#include "session/chat_generator.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

/// A chat of one question with the options' tools.
Conversation trial_chat(ChatModel& model, const ChatOptions& options) {
  Json request = Json::Object{{"messages", Json::Array(1, chat_message("user", "Hello"))}};
  if (!options.tools.empty()) request.set("tools", read_json(options.tools));
  return model.read_chat(JsonField(request, options.tools.string()));
}

/// Mistral's templates demand nine letters or digits.
std::string call_id(size_t number) { return fmt::format("call{:05}", number % 100000); }

bool is_plain(const ChatModel& model, const ChatOptions& options) {
  return options.raw || model.prompting.chat_template() == nullptr;
}

/// As templates take it.
Json with_image_parts(const ChatMessage& message) {
  if (message.images.empty()) return message.json;
  Json::Array parts(message.images.size(), Json::Object{{"type", "image"}});
  parts.emplace_back(Json::Object{{"type", "text"}, {"text", text_member(message.json, "content")}});
  Json json = message.json;
  json.set("content", std::move(parts));
  return json;
}

}  // namespace

ChatGenerator::ChatGenerator(ChatModel& model, bool adapters_off, const ChatOptions& options, ChatMessages history)
    : model_(model),
      options_(options),
      tools_(trial_chat(model, options).tools),
      generator_(model.session->trainer(), adapters_off),
      history_(std::move(history)) {}

void ChatGenerator::check_options(ChatModel& model, const ChatOptions& options) {
  if (is_plain(model, options) && (!options.system.empty() || !options.tools.empty())) {
    refuse("without a chat template, a prompt is plain text, which has no place for `{}`; put it in the prompt",
           options.system.empty() ? "tools" : "system");
  }
  if (!tokenizer::is_valid_utf8(options.system)) refuse("`system` is not valid UTF-8; check the terminal's encoding");
  if (!options.tools.empty()) model.render(trial_chat(model, options));
}

void ChatGenerator::check_takes_images(const ChatModel& model, const ChatOptions& options) {
  if (!is_plain(model, options)) return;
  refuse("without a chat template, a prompt is plain text, which has no place for an image; {}",
         options.raw ? "remove `raw`" : "set `chat_template`");
}

ImagePrompt ChatGenerator::encode(const ChatMessages& messages) const {
  if (is_plain(model_, options_)) return model_.encode(std::string(text_member(messages.back().json, "content")), {});
  Json::Array all;
  std::vector<ImageContent> images;
  if (!options_.system.empty()) all.push_back(chat_message("system", options_.system));
  for (const std::span<const ChatMessage> part : {std::span(history_).subspan(left_out_), std::span(messages)}) {
    for (const ChatMessage& message : part) {
      all.push_back(with_image_parts(message));
      std::ranges::copy(message.images, std::back_inserter(images));
    }
  }
  return model_.encode(model_.render({.messages = std::move(all), .tools = tools_}), std::move(images));
}

std::unique_ptr<Continuation> ChatGenerator::start_answer(const ChatMessages& messages, uint64_t number,
                                                          const Notify& notify) {
  for (const ChatMessage& message : messages) {
    if (!tokenizer::is_valid_utf8(text_member(message.json, "content")))
      refuse("the prompt is not valid UTF-8; check the terminal's encoding");
  }
  const int64_t context = model_.context;
  const int64_t room = std::min(options_.answer.max_new_tokens, std::max<int64_t>(context / 4, 1));
  const auto is_question = [](const ChatMessage& message) { return text_member(message.json, "role") == "user"; };
  left_out_ = 0;
  ImagePrompt prompt = encode(messages);
  while (std::ssize(prompt.ids) + room > context && left_out_ < history_.size()) {
    const auto next =
        std::find_if(history_.begin() + static_cast<ptrdiff_t>(left_out_) + 1, history_.end(), is_question);
    if (next == history_.end() && !is_question(messages.front())) break;  // A tool's result needs its call.
    left_out_ = next - history_.begin();
    prompt = encode(messages);
  }
  if (prompt.ids.empty()) refuse("the prompt is empty; give the model something to continue");
  check_images_fit(prompt.images.view(), std::ssize(prompt.ids), context);
  if (std::ssize(prompt.ids) >= context)
    refuse("the prompt has {} tokens, which fill the context of {}; raise `context`", prompt.ids.size(), context);
  if (left_out_ > 0)
    notify(
        fmt::format("the context of {} tokens is full, so the oldest {} messages are forgotten", context, left_out_));
  return std::make_unique<Continuation>(generator_, prompt.ids, model_.rules(options_.answer), number,
                                        std::move(prompt.images));
}

Answer ChatGenerator::remember(const ChatMessages& messages, const Continuation& answer) {
  CallingReply reply = model_.reply_of(answer, tools_);
  Answer result = answer.answer();
  result.tool_calls = reply.calls;
  if (is_plain(model_, options_) || model_.prompting.is_single_turn()) return result;

  history_.erase(history_.begin(), history_.begin() + static_cast<ptrdiff_t>(left_out_));
  std::ranges::copy(messages, std::back_inserter(history_));
  history_.push_back({chat_message("assistant", reply.content)});
  Json::Array calls;
  for (const auto& [name, arguments] : reply.calls) {
    Json function = Json::Object{{"name", name}};
    function.set("arguments", parse_json(arguments, "a tool call"));
    calls.emplace_back(Json::Object{{"id", call_id(calls.size())}, {"type", "function"}, {"function", function}});
  }
  if (!calls.empty()) history_.back().json.set("tool_calls", std::move(calls));
  return result;
}

size_t ChatGenerator::open_calls() const {
  const Json* calls = history_.empty() ? nullptr : history_.back().json.find("tool_calls");
  return calls == nullptr ? 0 : calls->get_if<Json::Array>()->size();
}

ChatMessages tool_messages(std::span<const std::string> results) {
  ChatMessages messages;
  for (const std::string& result : results) {
    messages.push_back({chat_message("tool", result)});
    messages.back().json.set("tool_call_id", call_id(messages.size() - 1));
  }
  return messages;
}

}  // namespace burnish
