// A chat is rendered once and tokenised once. A token is trained if it overlaps bytes that a trained turn wrote.
#include <algorithm>
#include <cctype>
#include <chrono>
#include <optional>
#include <utility>

#include "core/error.h"
#include "data/conversation.h"
#include "data/row_encoder.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

constexpr std::string_view kUsualRoles[] = {"system", "developer", "user", "assistant", "tool", "ipython"};

const TemplateSource* template_source(const ChatFormat& format, const TokenizerFiles& files, bool with_tools) {
  return files.yields_to(format.chat_template) ? &*format.chat_template : files.chat_template(with_tools);
}

std::optional<ChatTemplate> find_template(const ChatFormat& format, const TokenizerFiles& files, bool with_tools) {
  const TemplateSource* source = template_source(format, files, with_tools);
  if (source == nullptr) return std::nullopt;
  return ChatTemplate(source->text, source->name);
}

int64_t current_time() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

/// Calls `visit` with the index of each token that overlaps one of the ranges.
template <typename Visit>
void for_tokens_in(std::vector<ByteRange> ranges, const std::vector<TokenSpan>& spans, Visit visit) {
  std::erase_if(ranges, [](ByteRange range) { return range.empty(); });
  std::ranges::sort(ranges, {}, &ByteRange::begin);
  auto range = ranges.begin();
  for (size_t i = 0; i < spans.size(); ++i) {
    while (range != ranges.end() && range->end <= spans[i].begin) ++range;
    if (range != ranges.end() && range->begin < spans[i].end) visit(i);
  }
}

/// `masked` wins.
SampleTokens label_tokens(Encoding encoding, std::vector<ByteRange> trained, std::vector<ByteRange> masked) {
  SampleTokens sample{.input_ids = std::move(encoding.ids), .labels = std::vector(encoding.spans.size(), kMaskedLabel)};
  for_tokens_in(std::move(trained), encoding.spans, [&](size_t i) { sample.labels[i] = sample.input_ids[i]; });
  for_tokens_in(std::move(masked), encoding.spans, [&](size_t i) { sample.labels[i] = kMaskedLabel; });
  return sample;
}

/// Where the stretches that the data masks lie in the rendered chat. Their text must stand there whole, if trimmed.
std::vector<ByteRange> masked_ranges(const Conversation& conversation, const RenderedChat& chat) {
  constexpr size_t kTellingBytes = 16;
  std::vector<ByteRange> ranges;
  for (const auto& [message, is_reasoning, given] : conversation.partly_trained) {
    const ByteRange turn = chat.turns[message].body;
    if (!conversation.is_trained[message] || turn.empty()) continue;
    const std::string_view body = std::string_view(chat.text).substr(turn.begin, turn.end - turn.begin);
    const std::string_view text =
        body.find(given.text) != std::string_view::npos ? std::string_view(given.text) : trimmed(given.text);
    const size_t at = is_reasoning ? body.find(text) : body.rfind(text);
    if (at == std::string_view::npos) {
      if (is_reasoning && body.find(text.substr(0, kTellingBytes)) == std::string_view::npos) continue;  // Dropped.
      refuse(
          "the chat template rewrites a text that is only partly trained, so its parts cannot be found; train all of "
          "it, or use another template");
    }
    const auto cut = static_cast<size_t>(text.data() - given.text.data());
    const auto place = [&](size_t offset) {
      return turn.begin + at + std::clamp(offset, cut, cut + text.size()) - cut;
    };
    for (const ByteRange range : *given.masked) ranges.push_back({place(range.begin), place(range.end)});
  }
  return ranges;
}

std::string_view text_member(const Json& object, std::string_view key) {
  const Json* member = object.find(key);
  const std::string* text = member != nullptr ? member->get_if<std::string>() : nullptr;
  return text != nullptr ? std::string_view(*text) : "";
}

/// The first run of letters, digits and characters beyond ASCII: a part of a text that trimming and JSON leave alone.
std::string_view first_word(std::string_view text) {
  const auto is_letter = [](unsigned char byte) { return byte >= 0x80 || std::isalnum(byte) != 0; };
  const auto* begin = std::ranges::find_if(text, is_letter);
  return {begin, std::find_if_not(begin, text.end(), is_letter)};
}

/// Whether the text lacks the name of one of these tools or tool calls, which are a list or null.
bool loses_function(const Json* functions, std::string_view text) {
  const auto* list = functions != nullptr ? functions->get_if<Json::Array>() : nullptr;
  return list != nullptr && std::ranges::any_of(*list, [&](const Json& entry) {
           const Json* function = entry.find("function");
           return text.find(text_member(function != nullptr ? *function : entry, "name")) == std::string_view::npos;
         });
}

/// Reasoning under a name that the config does not know, and OpenAI's earlier form of a call.
void find_unread_properties(const Json& message, std::string_view body, bool is_last, const ChatFormat& format,
                            std::vector<std::string>& warnings) {
  for (const std::string_view key : {"reasoning", "thinking", "reasoning_content"}) {
    const std::string_view text = trimmed(text_member(message, key));
    if (!is_last || key == format.template_thinking_key || body.find(text) != std::string_view::npos) continue;
    warnings.push_back(
        fmt::format("the chat template leaves out an answer's `{0}`; to train it, set `type: chat_template` and "
                    "`field_thinking: {0}`",
                    key));
  }
  const Json* call = message.find("function_call");
  if (call != nullptr && body.find(text_member(*call, "name")) == std::string_view::npos)
    warnings.emplace_back("the chat template leaves out a `function_call`; write it as an entry of `tool_calls`");
}

/// Says what the template left out. Reasoning counts only in the last message, as templates drop earlier ones by
/// design.
void find_omissions(const Conversation& conversation, const RenderedChat& chat, const ChatFormat& format,
                    std::vector<std::string>& warnings) {
  const Json::Array& messages = *conversation.messages.get_if<Json::Array>();
  std::vector<bool> is_written(messages.size());
  for (const MessageSpan& span : chat.spans) is_written[span.message] = true;
  for (size_t i = 0; i < messages.size(); ++i) {
    const Json& message = messages[i];
    const ChatTurn& turn = chat.turns[i];
    const std::string_view role = text_member(message, "role");
    const std::string_view body = std::string_view(chat.text).substr(turn.body.begin, turn.body.end - turn.body.begin);
    find_unread_properties(message, body, i + 1 == messages.size(), format, warnings);
    if (!is_written[i] && turn.body.empty() && turn.terminator.empty()) {
      warnings.push_back(fmt::format(
          "the chat template leaves out a message of role `{}`; check the role's name, move its text into another "
          "message, or use another template",
          role));
    } else if (loses_function(message.find("tool_calls"), body)) {
      warnings.emplace_back("the chat template leaves out a tool call; use a template that writes them");
    } else if (!is_written[i] && !first_word(text_member(message, "content")).empty()) {
      warnings.push_back(fmt::format(
          "the chat template leaves out the text of a message of role `{}`; use one that reads `content` as a string",
          role));
    } else if (i + 1 == messages.size() &&
               body.find(first_word(text_member(message, format.template_thinking_key))) == std::string_view::npos) {
      warnings.emplace_back(
          "the chat template leaves out the last answer's reasoning; check `template_thinking_key`, or use a template "
          "that writes it");
    }
  }
  if (loses_function(&conversation.tools, chat.text)) {
    warnings.emplace_back("the chat template leaves out the row's tools; use a template that writes them");
  }
}

/// Says what is trained, or not, against the likely wish of the data's author.
void find_doubtful_labels(const Conversation& conversation, const RenderedChat& chat, const ChatFormat& format,
                          std::vector<std::string>& warnings) {
  const Json::Array& messages = *conversation.messages.get_if<Json::Array>();
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::string_view role = text_member(messages[i], "role");
    if (!conversation.is_trained[i]) {
      if (std::ranges::count(kUsualRoles, role) > 0) continue;
      warnings.push_back(fmt::format(
          "a message has the unusual role `{}` and is not trained; if it is an answer, map it to assistant in `roles`",
          role));
      continue;
    }
    for (const std::string_view key : {"weight", "train", "training"}) {
      const Json* flag = messages[i].find(key);
      if (flag == nullptr || key == format.message_field_training) continue;
      if (*flag != Json(false) && *flag != Json(0) && *flag != Json(0.0)) continue;
      warnings.push_back(fmt::format(
          "a message with `{0}` {1} is trained; to mask it, set `message_field_training: {0}`", key, flag->dump()));
    }
    if (role != "assistant" || (chat.turns[i].body.empty() && chat.turns[i].terminator.empty())) continue;
    if (chat.turns[i].terminator.empty()) {
      warnings.emplace_back(
          "no special token ends an assistant turn, so the model does not learn to stop; check the chat template and "
          "`eot_tokens`");
    }
    if (!chat.knows_answer_header && !chat.turns[i].body.empty()) {
      warnings.emplace_back(
          "the chat template does not show where an answer's header ends, so what it writes before the content, such "
          "as <think>, is not trained; check with `burnish preprocess --debug`");
    }
  }
}

class ChatEncoder {
 public:
  ChatEncoder(const ChatFormat& format, const EncoderContext& context)
      : format_(format),
        context_(context),
        template_(find_template(format, context.files, false)),
        tool_template_(find_template(format, context.files, true)),
        variables_(context.files.special_tokens()),
        time_(context.options.template_time.value_or(current_time())) {
    if (!template_)
      refuse("{}: the model has no chat template; set `chat_template`, for instance to chatml", context.source);
    for (const auto& [name, value] : context.options.chat_template_kwargs) add_variable(name, value);
    const Tokenizer& tokenizer = context.files.tokenizer();
    if (const std::optional<int32_t> eos = context.files.special_id("eos_token")) eos_ = tokenizer.token(*eos);
    for (int32_t id = 0; id < tokenizer.size(); ++id) {
      if (tokenizer.is_special(id)) special_tokens_.emplace_back(tokenizer.token(id));
    }
    for (const std::string& token : context.options.eot_tokens) add_terminator(token);
  }

  EncodedRow operator()(const JsonField& row) const {
    const Conversation conversation = read_conversation(row, format_, context_.options.train_on_inputs);
    if (conversation.is_trained.empty())
      return {.samples = {SampleTokens{}}, .idle_settings = conversation.idle_settings};
    const bool has_tools = !conversation.tools.is_null();
    const RenderedChat chat = (has_tools ? *tool_template_ : *template_)
                                  .render({.messages = conversation.messages,
                                           .tools = has_tools ? &conversation.tools : nullptr,
                                           .variables = &variables_,
                                           .time = time_,
                                           .special_tokens = special_tokens_});
    EncodedRow result{.warnings = conversation.warnings, .idle_settings = conversation.idle_settings};
    find_omissions(conversation, chat, format_, result.warnings);
    find_doubtful_labels(conversation, chat, format_, result.warnings);
    result.samples.push_back(label_tokens(context_.files.encode_start(chat.text), trained_ranges(conversation, chat),
                                          masked_ranges(conversation, chat)));
    return result;
  }

 private:
  void add_variable(const std::string& name, const Json& value) {
    if (name == "messages" || name == "add_generation_prompt") {
      refuse("{}: `chat_template_kwargs` holds `{}`, which Burnish sets itself; remove it", context_.source, name);
    }
    const auto mentions = [&](bool with_tools) {
      const TemplateSource* source = template_source(format_, context_.files, with_tools);
      return source != nullptr && source->text.find(name) != std::string::npos;
    };
    if (!mentions(false) && !mentions(true)) {
      context_.notify(fmt::format("{}: the chat template never reads `{}` of `chat_template_kwargs`; check the name",
                                  context_.source, name));
    }
    variables_.set(name, value);
  }

  void add_terminator(const std::string& token) {
    const Tokenizer& tokenizer = context_.files.tokenizer();
    if (const size_t count = tokenizer.encode(token).ids.size(); count != 1) {
      refuse("{}: `eot_tokens` holds {}, which is {} tokens for this model; name a single token", context_.source,
             token, count);
    }
    if (token == eos_ && format_.train_on_eot.value_or(format_.train_on_eos) != format_.train_on_eos) {
      refuse("{}: `eot_tokens` holds the EOS token {}, but `train_on_eot` and `train_on_eos` differ; make them equal",
             context_.source, token);
    }
    if (std::ranges::count(special_tokens_, token) == 0) special_tokens_.push_back(token);
  }

  std::vector<ByteRange> trained_ranges(const Conversation& conversation, const RenderedChat& chat) const {
    std::vector<ByteRange> ranges;
    ByteRange last_eos;
    ByteRange last_eot;
    for (size_t i = 0; i < chat.turns.size(); ++i) {
      const auto [body, terminator] = chat.turns[i];
      if (conversation.is_trained[i]) ranges.push_back(body);
      if (terminator.empty()) continue;
      const bool is_eos = chat.text.compare(terminator.begin, terminator.end - terminator.begin, eos_) == 0;
      const TrainOnEnd policy = is_eos ? format_.train_on_eos : format_.train_on_eot.value_or(format_.train_on_eos);
      if (policy == TrainOnEnd::All || (policy == TrainOnEnd::Turn && conversation.is_trained[i]))
        ranges.push_back(terminator);
      if (policy == TrainOnEnd::Last && conversation.is_trained[i]) (is_eos ? last_eos : last_eot) = terminator;
    }
    ranges.push_back(last_eos);
    ranges.push_back(last_eot);
    return ranges;
  }

  ChatFormat format_;
  EncoderContext context_;
  std::optional<ChatTemplate> template_;
  std::optional<ChatTemplate> tool_template_;
  Json variables_;
  int64_t time_;
  std::string eos_;
  std::vector<std::string> special_tokens_;
};

}  // namespace

RowEncoder make_encoder(const ChatFormat& format, const EncoderContext& context) {
  return ChatEncoder(format, context);
}

}  // namespace burnish
