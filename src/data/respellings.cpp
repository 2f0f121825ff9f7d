#include "data/respellings.h"

#include <utility>

#include "data/thinking.h"
#include "text/trimming.h"

namespace burnish {
namespace {

bool has_text_and_calls(const Json& message) {
  return count_calls(message) > 0 && count_visible(text_member(message, "content")) > 0;
}

}  // namespace

size_t count_calls(const Json& message) {
  const Json* calls = message.find("tool_calls");
  return calls != nullptr && calls->get_if<Json::Array>() != nullptr ? calls->get_if<Json::Array>()->size() : 0;
}

bool rename_developer(Conversation& conversation) {
  bool is_found = false;
  for (Json& message : *conversation.messages.get_if<Json::Array>()) {
    if (text_member(message, "role") != "developer") continue;
    message.set("role", "system");
    is_found = conversation.is_revised = true;
  }
  return is_found;
}

bool quote_arguments(Conversation& conversation) {
  bool is_found = false;
  for (Json& message : *conversation.messages.get_if<Json::Array>()) {
    if (count_calls(message) == 0) continue;
    Json calls = *message.find("tool_calls");
    for (Json& call : *calls.get_if<Json::Array>()) {
      Json function = call.find("function") != nullptr ? *call.find("function") : Json();
      const Json* arguments = function.find("arguments");
      if (arguments == nullptr || arguments->get_if<std::string>() != nullptr) continue;
      function.set("arguments", arguments->dump());
      call.set("function", std::move(function));
      is_found = true;
    }
    message.set("tool_calls", std::move(calls));
  }
  return is_found;
}

bool quote_results(Conversation& conversation) {
  bool is_found = false;
  for (Json& message : *conversation.messages.get_if<Json::Array>()) {
    const Json* content = message.find("content");
    if (content == nullptr || content->get_if<std::string>() != nullptr) continue;
    message.set("content", content->dump());
    is_found = true;
  }
  return is_found;
}

void take_out_reasoning(Conversation& conversation) {
  const auto [opening, lead, closing, gap] = kThinkTags;
  for (Json& message : *conversation.messages.get_if<Json::Array>()) {
    const std::string_view content = trimmed(text_member(message, "content"));
    if (text_member(message, "role") != "assistant" || !content.starts_with(opening)) continue;
    const size_t end = content.find(closing);
    if (end == std::string_view::npos) continue;
    const std::string reasoning(trimmed(content.substr(opening.size(), end - opening.size())));
    const std::string_view given = trimmed(text_member(message, "reasoning_content"));
    if (!given.empty() && given != reasoning) continue;
    message.set("content", std::string(trimmed(content.substr(end + closing.size()))));
    message.set("reasoning_content", reasoning);
    conversation.is_revised = true;
  }
}

std::optional<Conversation> with_calls_apart(const Conversation& conversation) {
  const Json::Array& given = *conversation.messages.get_if<Json::Array>();
  Json::Array messages;
  std::vector<bool> is_trained;
  for (size_t i = 0; i < given.size(); ++i) {
    Json& first = messages.emplace_back(given[i]);
    if (has_text_and_calls(given[i])) {
      std::erase_if(*first.get_if<Json::Object>(), [](const auto& member) { return member.first == "tool_calls"; });
      messages.emplace_back(
          Json::Object{{"role", "assistant"}, {"content", ""}, {"tool_calls", *given[i].find("tool_calls")}});
    }
    is_trained.resize(messages.size(), conversation.is_trained[i]);
  }
  if (messages.size() == given.size()) return std::nullopt;
  return Conversation{.messages = std::move(messages),
                      .tools = conversation.tools,
                      .is_trained = std::move(is_trained),
                      .variables = conversation.variables};
}

bool join_calls(const Conversation& conversation, RenderedChat& chat) {
  std::vector<ChatTurn> turns;
  std::vector<size_t> owners;
  for (const Json& message : *conversation.messages.get_if<Json::Array>()) {
    ChatTurn turn = chat.turns[owners.size()];
    owners.push_back(turns.size());
    if (has_text_and_calls(message)) {
      const ChatTurn& calls = chat.turns[owners.size()];
      if (!turn.terminator.empty() || turn.body.end != calls.body.begin) return false;
      turn = {.body = {turn.body.begin, calls.body.end}, .terminator = calls.terminator};
      owners.push_back(turns.size());
    }
    turns.push_back(turn);
  }
  chat.turns = std::move(turns);
  for (MessageSpan& span : chat.spans) span.message = owners[span.message];
  for (Omission& omission : chat.omissions) omission.message = owners[omission.message];
  return true;
}

}  // namespace burnish
