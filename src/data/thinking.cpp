#include "data/thinking.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "core/error.h"
#include "text/trimming.h"

namespace burnish {
namespace {

constexpr std::string_view kQuestion = "Qz1x";  // No template's own text holds this.

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

std::string_view text_in(const RenderedChat& chat, ByteRange range) {
  return std::string_view(chat.text).substr(range.begin, range.end - range.begin);
}

/// A question with the answer if there is one, or else with the generation prompt. Empty if the template rejects it.
std::string sample_text(const ChatTemplate& compiled, const Json& variables, std::string_view answer = {}) {
  Json::Array messages(1, Json::Object{{"role", "user"}, {"content", kQuestion}});
  if (!answer.empty()) messages.emplace_back(Json::Object{{"role", "assistant"}, {"content", answer}});
  try {
    return compiled.render({.messages = messages, .variables = &variables, .add_generation_prompt = answer.empty()})
        .text;
  } catch (const InputError&) {
    return {};
  }
}

std::string_view after_question(std::string_view text) {
  return text.substr(std::min(text.rfind(kQuestion), text.size()));
}

const Json* own_switch(const Conversation& conversation) {
  const auto found = std::ranges::find(conversation.variables, kThinkingSwitch, &Json::Object::value_type::first);
  return found == conversation.variables.end() ? nullptr : &found->second;
}

/// The answers of the last round that the template has written. None unless one of them is trained.
std::vector<size_t> last_answers(const Conversation& conversation, const RenderedChat& chat) {
  const Json::Array& messages = *conversation.messages.get_if<Json::Array>();
  std::vector<size_t> answers;
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::string_view role = text_member(messages[i], "role");
    if (role == "user") answers.clear();
    if (role == "assistant" && !chat.turns[i].body.empty()) answers.push_back(i);
  }
  if (std::ranges::none_of(answers, [&](size_t i) -> bool { return conversation.is_trained[i]; })) answers.clear();
  return answers;
}

/// Where the bytes that lead up to a turn's body start.
size_t header_begin(const RenderedChat& chat, size_t turn) {
  return turn == 0 ? 0 : std::min(chat.turns[turn - 1].body.end, chat.turns[turn].body.begin);
}

/// All that starts at `at` or later moves.
void insert_text(RenderedChat& chat, size_t at, std::string_view text) {
  chat.text.insert(at, text);
  const auto move = [&](ByteRange& range) {
    if (range.begin >= at) range = {range.begin + text.size(), range.end + text.size()};
  };
  for (MessageSpan& span : chat.spans) move(span.bytes);
  for (ChatTurn& turn : chat.turns) {
    move(turn.body);
    move(turn.terminator);
  }
}

}  // namespace

const ThoughtMarks* find_thought_marks(std::string_view source) {
  const auto* marks =
      std::ranges::find_if(kThoughtMarks, [&](const ThoughtMarks& one) { return holds(source, one.closing); });
  return marks == std::end(kThoughtMarks) ? nullptr : marks;
}

Thinking::Thinking(const ChatTemplate& compiled, std::string_view source, const Json& variables)
    : marks_(find_thought_marks(source)), is_set_(variables.find(kThinkingSwitch) != nullptr) {
  if (marks_ == nullptr) return;
  const auto prompt_with = [&](bool thinks) {
    Json switched = variables;
    switched.set(kThinkingSwitch, thinks);
    return sample_text(compiled, switched);
  };
  const std::string usual = sample_text(compiled, variables);
  const std::string on = prompt_with(true);
  const std::string off = prompt_with(false);
  usual_ = end_of(usual);
  if_on_ = end_of(on);
  if_off_ = end_of(off);
  is_off_by_default_ = usual == off && usual != on;

  const auto [opening, lead, closing, gap] = kThinkTags;
  const std::string chat =
      sample_text(compiled, variables, fmt::format("{}{}Text\n{}{}Text", opening, lead, closing, gap));
  const std::string_view answer = after_question(chat);
  const bool adds_own_thought = answer.find(closing) != answer.rfind(closing);
  wants_reasoning_apart_ = marks_->closing != closing || (adds_own_thought && holds(source, "reasoning_content"));
}

Thinking::PromptEnd Thinking::end_of(std::string_view prompt) const {
  const std::string_view text = after_question(prompt);
  const size_t at = std::min({text.find(marks_->opening), text.find(marks_->closing), text.size()});
  return {.text = std::string(text.substr(at)), .is_closed = holds(text, marks_->closing)};
}

const Thinking::PromptEnd& Thinking::prompt_end_of(const Conversation& conversation) const {
  const Json* value = own_switch(conversation);
  if (value == nullptr) return usual_;
  return *value == Json(false) ? if_off_ : if_on_;
}

/// The opening may lie in the header.
bool Thinking::has_thought(std::string_view body) const {
  const size_t end = body.find(marks_->closing);
  if (end == std::string_view::npos) return false;
  std::string_view thought = body.substr(0, end);
  for (const std::string_view mark : {marks_->opening, marks_->lead}) {
    if (thought.starts_with(mark)) thought.remove_prefix(mark.size());
  }
  return !trimmed(thought).empty();
}

std::optional<bool> Thinking::switch_for(const Conversation& conversation, const RenderedChat& chat) const {
  const bool opens_by_default = usual_.is_open() && !if_off_.is_open();
  if (!(is_off_by_default_ || opens_by_default) || is_set_ || own_switch(conversation) != nullptr) return std::nullopt;
  const std::vector<size_t> answers = last_answers(conversation, chat);
  if (answers.empty()) return std::nullopt;
  const bool thinks =
      std::ranges::any_of(answers, [&](size_t i) { return has_thought(text_in(chat, chat.turns[i].body)); });
  if (thinks && opens_by_default) return std::nullopt;
  return thinks;
}

bool Thinking::add_prompts_thought(const Conversation& conversation, RenderedChat& chat) const {
  const PromptEnd& prompt = prompt_end_of(conversation);
  if (prompt.text.empty()) return false;
  const std::vector<size_t> answers = last_answers(conversation, chat);
  if (answers.empty()) return false;
  ByteRange& first = chat.turns[answers.front()].body;
  const std::string_view round =
      text_in(chat, {header_begin(chat, answers.front()), chat.turns[answers.back()].body.end});
  if (holds(round, marks_->opening) || holds(round, marks_->closing)) return false;
  const std::string_view closing = prompt.is_closed ? "" : marks_->closing;
  insert_text(chat, first.begin, prompt.text + std::string(closing));
  first.begin -= closing.size();
  return true;
}

void Thinking::skip_prompts_thought(const Conversation& conversation, RenderedChat& chat) const {
  const PromptEnd& prompt = prompt_end_of(conversation);
  if (!prompt.is_closed || chat.turns.empty()) return;
  ByteRange& body = chat.turns.back().body;
  const size_t at = chat.text.find(prompt.text, header_begin(chat, chat.turns.size() - 1));
  if (at <= body.begin) body.begin = std::clamp(at + prompt.text.size(), body.begin, body.end);
}

}  // namespace burnish
