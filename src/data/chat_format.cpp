// A chat is rendered once and tokenised once. A token is trained if it overlaps bytes that a trained turn wrote.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/chat_renderer.h"
#include "data/labelling.h"
#include "data/losses.h"
#include "text/tool_spelling.h"
#include "text/trimming.h"

namespace burnish {
namespace {

/// A template copies a text several times, each with the origin of every byte.
constexpr int64_t kMemoryPerChatByte = 48;

/// No template gets the content of an image.
size_t bytes_in(const Json& json) {
  size_t bytes = sizeof(int64_t);
  if (is_image_part(json)) return bytes;
  if (const auto* text = json.get_if<std::string>()) bytes += text->size();
  if (const auto* list = json.get_if<Json::Array>()) {
    for (const Json& item : *list) bytes += bytes_in(item);
  }
  if (const auto* object = json.get_if<Json::Object>()) {
    for (const auto& [key, value] : *object) bytes += bytes_in(value);
  }
  return bytes;
}

/// A list, an object or a long text is part of the request, as `documents` are, and no setting.
PromptCounts counts_of(const Conversation& conversation) {
  constexpr size_t kLongestSetting = 4096;
  PromptCounts counts{.chats = 1, .revised = conversation.is_revised};
  counts.tool_habits = tool_habits_of(conversation.tools, conversation.messages);
  for (const auto& [name, value] : conversation.variables) {
    if (value.get_if<Json::Array>() != nullptr || value.get_if<Json::Object>() != nullptr) continue;
    if (name.size() + bytes_in(value) <= kLongestSetting) counts.variables[{name, value.dump()}] = 1;
  }
  return counts;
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

class ChatEncoder {
 public:
  ChatEncoder(const ChatFormat& format, const EncoderContext& context)
      : format_(format), context_(context), renderer_(format, context) {}

  EncodedRow operator()(const JsonField& row) const {
    if (row[format_.field_messages])
      context_.check_memory(bytes_in(row[format_.field_messages].json()), kMemoryPerChatByte);
    const bool is_classified = format_.field_prompt.empty() && row["label"] && lacks_answer(row);
    if (is_classified && !context_.options.reads_as_format_1 && !context_.may_drop("label")) {
      refuse(
          "the chat has no answer, only a `label`, and Burnish trains no classifier; remove the column, and "
          "give its value as an assistant's message");
    }
    Conversation conversation = read_conversation(row, format_, context_);
    if (!conversation.images.empty() && !context_.options.sight) refuse_unseen_column(row);
    EncodedRow result{.samples = {SampleTokens{}},
                      .warnings = std::move(conversation.warnings),
                      .idle_settings = std::move(conversation.idle_settings),
                      .read_columns = std::move(conversation.read_columns)};
    if (conversation.is_trained.empty()) return result;
    RenderedChat chat = renderer_.render(conversation);
    result.samples[0] =
        label_text(context_.files, chat.text, trained_ranges(conversation, chat), masked_ranges(conversation, chat));
    result.samples[0].images = std::move(conversation.images);
    check_last_answer(conversation, chat, result);
    result.prompt = counts_of(conversation);
    result.text = std::move(chat.text);
    return result;
  }

 private:
  /// Unlike a part of a message, a usual column can be left out.
  void refuse_unseen_column(const JsonField& row) const {
    const std::string column = format_.field_images.empty() ? read_image_column(row, format_, context_) : "";
    if (column.empty()) return;
    refuse_loss(context_, column, fmt::format("the model has no vision tower, so it would not see `{}`", column),
                "use one that has");
  }

  void check_last_answer(const Conversation& conversation, const RenderedChat& chat, EncodedRow& result) const {
    const std::optional<size_t> last = conversation.last_answer();
    if (!last || !conversation.is_trained[*last] || chat.turns[*last].body.empty()) return;
    if (chat.turns[*last].terminator.empty() && format_.train_on_eos != TrainOnEnd::None &&
        !context_.options.reads_as_format_1) {
      refuse(
          "no special token ends the last answer, so the model would not learn to stop; name the template's "
          "terminator in `special_tokens.eos_token` or `eot_tokens`, or to train without one, set `train_on_eos: "
          "none`");
    }
    if (!chat.knows_answer_header) {
      result.warnings.emplace_back(
          "the chat template does not show where an answer's header ends, so what it writes before the content, such "
          "as <think>, is not trained; check with `burnish preprocess --debug`");
    }
  }

  std::vector<ByteRange> trained_ranges(const Conversation& conversation, const RenderedChat& chat) const {
    std::vector<ByteRange> ranges;
    ByteRange last_eos;
    ByteRange last_eot;
    for (size_t i = 0; i < chat.turns.size(); ++i) {
      const auto [body, terminator] = chat.turns[i];
      if (conversation.is_trained[i]) ranges.push_back(body);
      if (terminator.empty()) continue;
      const bool is_eos = chat.text.compare(terminator.begin, terminator.end - terminator.begin, renderer_.eos()) == 0;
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
  ChatRenderer renderer_;
};

}  // namespace

RowEncoder make_encoder(const ChatFormat& format, const EncoderContext& context) {
  return ChatEncoder(format, context);
}

}  // namespace burnish
