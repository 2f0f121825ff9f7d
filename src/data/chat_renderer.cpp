#include "data/chat_renderer.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/error.h"
#include "data/columns.h"
#include "data/image_tokens.h"
#include "data/losses.h"
#include "data/respellings.h"
#include "data/sight.h"
#include "text/trimming.h"

namespace burnish {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

constexpr std::string_view kReasoningKeys[] = {"reasoning_content", "thinking", "reasoning"};
constexpr std::string_view kOtherOfferings[] = {"tool_calls", "images", "tools", "functions"};

/// Stands for a tag while a template renders, so that it finds nothing to cut at. It has the same size.
std::string hidden(std::string_view tag) { return fmt::format("{}\x1a>", tag.substr(0, tag.size() - 2)); }

const Json::Array& messages_of(const Conversation& conversation) {
  return *conversation.messages.get_if<Json::Array>();
}

/// Replaces each `from` in the range by a text of the same size, and counts them.
int64_t swap_tags(std::string& text, ByteRange range, std::string_view from, std::string_view to) {
  int64_t count = 0;
  for (size_t at = text.find(from, range.begin); at < range.end; at = text.find(from, at + from.size()), ++count)
    text.replace(at, to.size(), to);
  return count;
}

/// Whether the template's own text names each of the tools, which are a list or null.
bool writes_tools(const Json& tools, const RenderedChat& chat) {
  if (tools.is_null()) return true;
  std::string own;
  size_t done = 0;
  for (const MessageSpan& span : chat.spans) {
    own.append(chat.text, done, span.bytes.begin - done);
    done = span.bytes.end;
  }
  std::string_view rest = own.append(chat.text, done);
  return std::ranges::all_of(*tools.get_if<Json::Array>(), [&](const Json& tool) {
    const Json* function = tool.find("function");
    return skip_past(rest, text_member(function != nullptr ? *function : tool, "name"));
  });
}

/// The characters of a content up to the end of its reasoning.
size_t reasoning_in(std::string_view content) {
  for (const ThoughtMarks& marks : kThoughtMarks) {
    if (const size_t end = content.rfind(marks.closing); end != kNowhere)
      return count_visible(content.substr(0, end + marks.closing.size()));
  }
  return 0;
}

/// Whether the text stops with an answer that nothing closes.
bool ends_in_open_answer(const Conversation& conversation, const RenderedChat& chat) {
  if (conversation.last_answer() != chat.turns.size() - 1) return false;
  const auto [body, terminator] = chat.turns.back();
  return terminator.empty() && !body.empty() && count_visible(std::string_view(chat.text).substr(body.end)) == 0;
}

}  // namespace

ChatRenderer::ChatRenderer(const ChatFormat& format, const EncoderContext& context)
    : format_(format),
      context_(context),
      template_(find_template(false)),
      tool_template_(find_template(true)),
      variables_(context.files.special_tokens()),
      time_(context.options.template_time.value_or(
          std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()))),
      special_tokens_(context.files.tokenizer().special_tokens()) {
  for (const auto& [name, value] : context.options.chat_template_kwargs) add_variable(name, value);
  const Tokenizer& tokenizer = context.files.tokenizer();
  if (const std::optional<int32_t> eos = context.files.special_id("eos_token")) eos_ = tokenizer.token(*eos);
  for (const std::string& token : context.options.eot_tokens) add_terminator(token);
  if (context.options.reads_as_format_1) return;
  for (Template* one : {&template_, &tool_template_}) one->thinking = Thinking(one->compiled, one->source, variables_);
}

ChatRenderer::Template ChatRenderer::find_template(bool with_tools) const {
  const TokenizerFiles& files = context_.files;
  const TemplateSource* source =
      files.yields_to(format_.chat_template) ? &*format_.chat_template : files.chat_template(with_tools);
  if (source == nullptr) {
    refuse("{}: the model has no chat template; set `chat_template`, for instance to {}", context_.source,
           files.tokenizer().id_of("<|im_end|>") ? "chatml" : "alpaca");
  }
  return {ChatTemplate(source->text, source->name), source->text};
}

void ChatRenderer::add_variable(const std::string& name, const Json& value) {
  if (name == "messages" || name == "add_generation_prompt")
    refuse("{}: `chat_template_kwargs` holds `{}`, which Burnish sets itself; remove it", context_.source, name);
  if (template_.source.find(name) == kNowhere && tool_template_.source.find(name) == kNowhere) {
    context_.notify(fmt::format("{}: the chat template never reads `{}` of `chat_template_kwargs`; check the name",
                                context_.source, name));
  }
  variables_.set(name, value);
}

void ChatRenderer::add_terminator(const std::string& token) {
  if (const size_t count = context_.files.tokenizer().encode(token).ids.size(); count != 1) {
    refuse("{}: `eot_tokens` holds {}, which is {} tokens for this model; name a single token", context_.source, token,
           count);
  }
  if (token == eos_ && format_.train_on_eot.value_or(format_.train_on_eos) != format_.train_on_eos) {
    refuse("{}: `eot_tokens` holds the EOS token {}, but `train_on_eot` and `train_on_eos` differ; make them equal",
           context_.source, token);
  }
  if (std::ranges::count(special_tokens_, token) == 0) special_tokens_.push_back(token);
}

RenderedChat ChatRenderer::render(Conversation& conversation) const {
  const ImageTokens* images =
      conversation.images.empty() ? nullptr : &processor_of(context_.options.sight.get()).tokens;
  auto [chat, loss] = [&] {
    try {
      return render_as_prompted(conversation.tools.is_null() ? template_ : tool_template_, conversation);
    } catch (const InputError& error) {
      if (error.diagnostic().code != ErrorCode::RejectedChat) throw;
      refuse({ErrorCode::RejectedChat}, "{}; change the row, or {}", error.what(), advice_on_template(conversation));
    }
  }();
  if (images != nullptr) write_images(chat, conversation.images.size(), *images, context_.files.tokenizer());
  if (loss && !context_.options.reads_as_format_1) {
    const auto has_many_calls = [](const Json& message) { return count_calls(message) > 1; };
    const bool may_split = loss->name == "tool_calls" && std::ranges::any_of(messages_of(conversation), has_many_calls);
    refuse_loss(context_, loss->name, "the chat template leaves out " + loss->what,
                advice_on_template(conversation) +
                    (may_split ? "; or if yours writes one call of a message, give each its own" : ""));
  }
  return std::move(chat);
}

ChatRenderer::Rendering ChatRenderer::render_as_prompted(const Template& chosen, Conversation& conversation) const {
  const Thinking& thinking = chosen.thinking;
  if (thinking.wants_reasoning_apart()) take_out_reasoning(conversation);
  Rendering rendering = render_whole(chosen, conversation);
  if (const auto thinks = thinking.switch_for(conversation, rendering.chat); thinks && !context_.is_for_questions) {
    conversation.variables.emplace_back(kThinkingSwitch, *thinks);
    conversation.is_revised = true;
    rendering = render_whole(chosen, conversation);
  }
  if (thinking.add_prompts_thought(conversation, rendering.chat)) conversation.is_revised = true;
  if (context_.is_for_questions) thinking.skip_prompts_thought(conversation, rendering.chat);
  return rendering;
}

ChatRenderer::Rendering ChatRenderer::render_whole(const Template& chosen, Conversation& conversation) const {
  RenderedChat chat = render_respelled(chosen.compiled, conversation);
  std::optional<Loss> loss = find_loss(conversation, chat);
  if (loss && loss->name == "developer" && rename_developer(conversation)) return render_whole(chosen, conversation);
  if (loss && loss->name == "assistant" && !context_.options.reads_as_format_1) {
    if (std::optional<Conversation> apart = with_calls_apart(conversation)) {
      Rendering other = render_whole(chosen, *apart);
      if (!other.loss && join_calls(conversation, other.chat)) return other;
    }
  }
  if (loss && loss->name == "reasoning") {
    conversation.is_revised = true;
    if (std::optional<RenderedChat> whole = with_reasoning(chosen, conversation)) return {.chat = std::move(*whole)};
  }
  return {std::move(chat), std::move(loss)};
}

RenderedChat ChatRenderer::render_respelled(const ChatTemplate& chosen, Conversation& conversation) const {
  try {
    return render_with(chosen, conversation);
  } catch (const InputError&) {
    Conversation respelled = conversation;
    for (const auto respell : {rename_developer, quote_results, quote_arguments}) {
      if (!respell(respelled)) continue;
      try {
        RenderedChat chat = render_with(chosen, respelled);
        conversation = std::move(respelled);
        return chat;
      } catch (const InputError&) {
        continue;  // The first error is the one about the data as it is.
      }
    }
    throw;
  }
}

RenderedChat ChatRenderer::render_with(const ChatTemplate& chosen, const Conversation& conversation) const {
  Json own_variables;
  if (!conversation.variables.empty()) {
    own_variables = variables_;
    auto& members = *own_variables.get_if<Json::Object>();
    members.insert(members.end(), conversation.variables.begin(), conversation.variables.end());
  }
  const ChatRequest request{.messages = conversation.messages,
                            .tools = conversation.tools.is_null() ? nullptr : &conversation.tools,
                            .variables = own_variables.is_null() ? &variables_ : &own_variables,
                            .time = time_,
                            .special_tokens = special_tokens_,
                            .may_end_at_next_message = !context_.options.reads_as_format_1};
  RenderedChat chat = chosen.render(request);
  if (request.may_end_at_next_message && format_.train_on_eos != TrainOnEnd::None &&
      ends_in_open_answer(conversation, chat)) {
    const size_t end = chat.text.size();
    chat.text += chosen.awaited_terminator(request);
    chat.turns.back().terminator = {end, chat.text.size()};
  }
  return chat;
}

std::optional<RenderedChat> ChatRenderer::with_reasoning(const Template& chosen,
                                                         const Conversation& conversation) const {
  const size_t last = conversation.last_answer().value();
  const auto is_reasoning = [&](const auto& member) {
    return is_among(member.first, kReasoningKeys) || member.first == format_.template_thinking_key;
  };
  for (const std::string_view key : kReasoningKeys) {
    if (chosen.source.find(key) == kNowhere) continue;
    Conversation renamed = conversation;
    for (Json& message : *renamed.messages.get_if<Json::Array>()) {
      auto& members = *message.get_if<Json::Object>();
      const auto reasoning = std::ranges::find_if(members, is_reasoning);
      if (reasoning != members.end() && message.find(key) == nullptr) reasoning->first = key;
    }
    RenderedChat chat = render_with(chosen.compiled, renamed);
    if (!find_loss(renamed, chat)) return chat;
  }
  const ThoughtMarks* marks = find_thought_marks(chosen.source);
  if (marks == nullptr) return with_thinking_parts(chosen, conversation);
  const auto& [opening, lead, closing, gap] = *marks;

  Conversation inlined = conversation;
  Json& answer = (*inlined.messages.get_if<Json::Array>())[last];
  auto& members = *answer.get_if<Json::Object>();
  std::string content(text_member(answer, "content"));
  if (const auto reasoning = std::ranges::find_if(members, is_reasoning); reasoning != members.end()) {
    if (content.find(closing) != kNowhere) return std::nullopt;
    content = fmt::format("{}{}{}\n{}{}{}", opening, lead, trimmed(text_member(answer, reasoning->first)), closing, gap,
                          content);
    members.erase(reasoning);
  } else if (content.find(opening) == kNowhere) {  // As a model answers whose prompt ends with that tag.
    content = fmt::format("{}{}{}", opening, lead, content);
  }
  const auto swap_both = [&](std::string& text, ByteRange range, bool hides) {
    int64_t count = 0;
    for (const std::string_view tag : {opening, closing})
      count += hides ? swap_tags(text, range, tag, hidden(tag)) : swap_tags(text, range, hidden(tag), tag);
    return count;
  };
  const int64_t tags = swap_both(content, {0, content.size()}, true);
  answer.set("content", std::move(content));
  RenderedChat chat = render_with(chosen.compiled, inlined);
  const ByteRange body = chat.turns[last].body;
  const bool adds_own_tag = chat.text.find(closing, body.begin) < body.end;
  if (find_loss(inlined, chat) || adds_own_tag || swap_both(chat.text, body, false) != tags) return std::nullopt;
  return chat;
}

std::optional<RenderedChat> ChatRenderer::with_thinking_parts(const Template& chosen, Conversation conversation) const {
  if (chosen.source.find("thinking") == kNowhere) return std::nullopt;
  for (Json& message : *conversation.messages.get_if<Json::Array>()) {
    auto& members = *message.get_if<Json::Object>();
    const auto reasoning = std::ranges::find_if(members, [&](const auto& member) {
      return is_among(member.first, kReasoningKeys) || member.first == format_.template_thinking_key;
    });
    if (reasoning == members.end()) continue;
    Json::Array parts = {Json::Object{{"type", "thinking"}, {"thinking", reasoning->second}},
                         Json::Object{{"type", "text"}, {"text", text_member(message, "content")}}};
    members.erase(reasoning);
    message.set("content", std::move(parts));
  }
  try {
    RenderedChat chat = render_with(chosen.compiled, conversation);
    const bool prints_list =
        chat.text.find("{'type': 'thinking'") != kNowhere || chat.text.find(R"({"type": "thinking")") != kNowhere;
    if (prints_list || find_loss(conversation, chat)) return std::nullopt;
    return chat;
  } catch (const InputError&) {
    return std::nullopt;  // It takes only text.
  }
}

std::optional<ChatRenderer::Loss> ChatRenderer::find_loss(const Conversation& conversation,
                                                          const RenderedChat& chat) const {
  const std::optional<size_t> last = conversation.last_answer();
  std::optional<Loss> lost_reasoning;  // It comes last, since it alone can be put right.
  for (const auto& [index, property, characters] : chat.omissions) {
    const Json& message = messages_of(conversation)[index];
    const std::string role(text_member(message, "role"));
    const bool is_reasoning = property == "content"
                                  ? role == "assistant" && characters <= reasoning_in(text_member(message, property))
                                  : is_among(property, kReasoningKeys) || property == format_.template_thinking_key;
    if (is_reasoning) {
      // Some data gives the reasoning both as a property and in the content.
      const ByteRange body = chat.turns[index].body;
      std::string_view written = std::string_view(chat.text).substr(body.begin, body.end - body.begin);
      const std::string_view given = trimmed(text_member(message, property));
      const bool is_repeated = property != "content" && !given.empty() && skip_past(written, given);
      if (index == last && conversation.is_trained[index] && !is_repeated && !context_.may_drop("reasoning"))
        lost_reasoning = {"reasoning", "the last answer's reasoning"};
    } else if (property == "content" && !context_.may_drop(role)) {
      return Loss{role, fmt::format("text of message {}, whose role is `{}`", index + 1, role)};
    } else if (is_among(property, kOtherOfferings) && !context_.may_drop(property)) {
      return Loss{property, fmt::format("{} of message {}",
                                        property == "tool_calls" ? "a tool call" : '`' + property + '`', index + 1)};
    }
  }
  if (!context_.may_drop("tools") && !writes_tools(conversation.tools, chat)) return Loss{"tools", "the row's tools"};
  return lost_reasoning;
}

/// The first built-in template that loses nothing, if possible one whose terminator the model has.
std::string ChatRenderer::advice_on_template(const Conversation& conversation) const {
  std::string advice = "use a template that writes it";
  bool is_named = false;
  const size_t last = conversation.last_answer().value_or(0);
  for (const std::string_view name :
       {"chatml", "qwen_25", "qwen3", "llama3", "gemma3", "gemma4", "phi_35", "mistral_v1", "alpaca"}) {
    try {
      const std::string source(named_chat_template(name).value());
      Conversation copy = conversation;
      const auto [chat, loss] = render_whole({ChatTemplate(source, ""), source}, copy);
      if (loss) continue;
      if (!chat.turns[last].terminator.empty()) return fmt::format("set `chat_template: {}`, which keeps it", name);
      if (chat.text.find("<|im_end|>") == kNowhere || std::exchange(is_named, true)) continue;
      advice = fmt::format("set `chat_template: {}`, which keeps it, with `special_tokens: {{eos_token: <|im_end|>}}`",
                           name);
    } catch (const InputError&) {
      continue;  // That format has no place for such a chat.
    }
  }
  return advice;
}

}  // namespace burnish
