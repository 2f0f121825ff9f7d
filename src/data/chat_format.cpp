// A chat is rendered once and tokenised once. A token is trained if it overlaps bytes that a trained turn wrote.
#include <algorithm>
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

std::optional<ChatTemplate> find_template(const ChatFormat& format, const TokenizerFiles& files, bool with_tools) {
  const TemplateSource* source = format.chat_template ? &*format.chat_template : files.chat_template(with_tools);
  if (source == nullptr) return std::nullopt;
  return ChatTemplate(source->text, source->name);
}

int64_t current_time() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

SampleTokens label_tokens(Encoding encoding, std::vector<ByteRange> trained) {
  std::erase_if(trained, [](ByteRange range) { return range.empty(); });
  std::ranges::sort(trained, {}, &ByteRange::begin);
  SampleTokens sample{.input_ids = std::move(encoding.ids), .labels = std::vector(encoding.spans.size(), kMaskedLabel)};
  auto range = trained.begin();
  for (size_t i = 0; i < sample.labels.size(); ++i) {
    while (range != trained.end() && range->end <= encoding.spans[i].begin) ++range;
    if (range != trained.end() && range->begin < encoding.spans[i].end) sample.labels[i] = sample.input_ids[i];
  }
  return sample;
}

/// Whether the message calls a tool whose name the text lacks.
bool loses_tool_call(const Json& message, std::string_view text) {
  const Json* calls = message.find("tool_calls");
  return calls != nullptr && std::ranges::any_of(*calls->get_if<Json::Array>(), [&](const Json& call) {
           const Json* function = call.find("function");
           const Json* name = (function != nullptr ? *function : call).find("name");
           const std::string* word = name != nullptr ? name->get_if<std::string>() : nullptr;
           return word != nullptr && text.find(*word) == std::string_view::npos;
         });
}

/// Says what the template did that the author of the data would not expect.
std::vector<std::string> find_surprises(const Conversation& conversation, const RenderedChat& chat) {
  const Json::Array& messages = *conversation.messages.get_if<Json::Array>();
  std::vector<bool> is_written(messages.size());
  for (const MessageSpan& span : chat.spans) is_written[span.message] = true;
  std::vector<std::string> warnings;
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::string& role = *messages[i].find("role")->get_if<std::string>();
    const ChatTurn& turn = chat.turns[i];
    if (!is_written[i] && turn.body.empty() && turn.terminator.empty()) {
      warnings.push_back(fmt::format(
          "the chat template leaves out a message of role `{}`; check the role's name and the template", role));
    } else if (loses_tool_call(messages[i],
                               std::string_view(chat.text).substr(turn.body.begin, turn.body.end - turn.body.begin))) {
      warnings.emplace_back("the chat template leaves out a tool call; use a template that writes them");
    } else if (!conversation.is_trained[i] && std::ranges::count(kUsualRoles, role) == 0) {
      warnings.push_back(fmt::format(
          "a message has the unusual role `{}` and is not trained; if it is an answer, map it to assistant in `roles`",
          role));
    } else if (role == "assistant" && conversation.is_trained[i] && turn.terminator.empty()) {
      warnings.emplace_back(
          "no special token ends an assistant turn, so the model does not learn to stop; check the chat template and "
          "`eot_tokens`");
    }
  }
  return warnings;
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
    for (const auto& [name, value] : context.options.chat_template_kwargs) variables_.set(name, value);
    const Tokenizer& tokenizer = context.files.tokenizer();
    if (const std::optional<int32_t> eos = context.files.special_id("eos_token")) eos_ = tokenizer.token(*eos);
    for (int32_t id = 0; id < tokenizer.size(); ++id) {
      if (tokenizer.is_special(id)) special_tokens_.emplace_back(tokenizer.token(id));
    }
    for (const std::string& token : context.options.eot_tokens) add_terminator(token);
  }

  EncodedRow operator()(const JsonField& row) const {
    const Conversation conversation = read_conversation(row, format_, context_.options.train_on_inputs);
    if (conversation.is_trained.empty()) return {.samples = {SampleTokens{}}};
    const bool has_tools = !conversation.tools.is_null();
    const RenderedChat chat = (has_tools ? *tool_template_ : *template_)
                                  .render({.messages = conversation.messages,
                                           .tools = has_tools ? &conversation.tools : nullptr,
                                           .variables = &variables_,
                                           .time = time_,
                                           .special_tokens = special_tokens_});
    EncodedRow result{.warnings = find_surprises(conversation, chat)};
    result.samples.push_back(label_tokens(context_.files.encode_start(chat.text), trained_ranges(conversation, chat)));
    return result;
  }

 private:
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
      if (policy == TrainOnEnd::Last) (is_eos ? last_eos : last_eot) = terminator;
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
