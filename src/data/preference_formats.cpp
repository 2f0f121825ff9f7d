// Rows that say which answers are preferred. Each answer becomes a sequence of its own, behind its prompt, which is
// masked.
#include <algorithm>
#include <span>
#include <utility>

#include "core/error.h"
#include "data/conversation.h"
#include "data/files/letter_case.h"
#include "data/format_string.h"
#include "data/row_encoder.h"

namespace burnish {
namespace {

/// A table holds it as text.
bool is_desirable(const JsonField& label) {
  if (!label) label.reject("is missing; KTO needs true or false for each answer");
  const std::string word = lower_case(label.is<std::string>() ? trimmed(label.string()) : label.json().dump());
  if (word == "true" || word == "1" || word == "1.0") return true;
  if (word != "false" && word != "0" && word != "0.0") label.reject("must be true or false");
  return false;
}

/// What follows the last trained token changes no log-probability.
SampleTokens up_to_last_target(SampleTokens tokens) {
  const auto last =
      std::find_if(tokens.labels.rbegin(), tokens.labels.rend(), [](int32_t label) { return label != kMaskedLabel; });
  if (last == tokens.labels.rend()) return tokens;
  tokens.labels.erase(last.base(), tokens.labels.end());
  tokens.input_ids.resize(tokens.labels.size());
  tokens.labels.front() = kMaskedLabel;
  return tokens;
}

/// `encode(is_rejected_column)` gives one answer with its prompt.
template <typename Encode>
EncodedRow encode_answers(const JsonField& row, const AnswerColumns& answers, Encode encode) {
  EncodedRow result = encode(false);
  result.samples.front() = up_to_last_target(std::move(result.samples.front()));
  if (!answers.is_paired) {
    if (!is_desirable(row[answers.field_label])) result.kind = EncodedRow::Kind::Rejected;
    return result;
  }
  EncodedRow rejected = encode(true);
  result.kind = EncodedRow::Kind::Pair;
  result.samples.push_back(up_to_last_target(std::move(rejected.samples.front())));
  result.warnings.insert(result.warnings.end(), rejected.warnings.begin(), rejected.warnings.end());
  if (result.samples[0].input_ids == result.samples[1].input_ids)
    result.warnings.emplace_back("the chosen and the rejected answer are the same, so the row shows no preference");
  return result;
}

JsonField answer_in(const JsonField& row, const std::string& column) {
  JsonField answer = row[column];
  if (answer.is_missing()) {
    answer.reject(
        "is missing; `rl: kto` needs a completion and a label, and the other methods a chosen and a rejected answer");
  }
  return answer;
}

/// A list of messages, which may be a string of JSON.
Json::Array messages_in(const JsonField& field) {
  const Json list = unquoted_messages(field);
  if (field.holding(list).items().empty()) field.reject("holds no message; fill it in, or remove the row");
  return *list.get_if<Json::Array>();
}

bool is_chat(const JsonField& field) { return field.is<Json::Array>() || holds_messages(field); }

bool starts_a_chat(const Json::Array& messages, const ChatFormat& format) {
  const std::string role = role_of_message(messages.front(), format);
  return role == "system" || role == "developer" || role == "user";
}

/// For two texts that each begin with the prompt. As in TRL, it is what they share, less a last space.
Json with_shared_prompt(const JsonField& row, const AnswerColumns& answers) {
  const std::string chosen = answer_in(row, answers.field_chosen).string();
  const std::string rejected = answer_in(row, answers.field_rejected).string();
  size_t length = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  while (length > 0 && (chosen[length] & 0xc0) == 0x80) --length;  // Inside a character.
  if (length > 0 && chosen[length - 1] == ' ') --length;
  if (length == 0)
    row["prompt"].reject(
        "is missing, and the two answers do not begin alike; add it, or name its column as `field_prompt` in a `type` "
        "mapping");
  Json split = row.json();
  split.set("prompt", chosen.substr(0, length));
  split.set(answers.field_chosen, chosen.substr(length));
  split.set(answers.field_rejected, rejected.substr(length));
  return split;
}

class ChatPreferenceEncoder {
 public:
  ChatPreferenceEncoder(const ChatPreferenceFormat& format, const EncoderContext& context)
      : format_(format),
        encode_first_(make_encoder(reading(format.answers.first()), context)),
        encode_rejected_(make_spare_encoder(reading(format.answers.field_rejected), context)) {}

  EncodedRow operator()(const JsonField& row) const {
    const AnswerColumns& answers = format_.answers;
    const Json::Array prompt = read_prompt(row);
    return encode_answers(row, answers, [&](bool is_rejected) {
      const std::string& column = is_rejected ? answers.field_rejected : answers.first();
      Json::Array messages = as_messages(answer_in(row, column), "assistant");
      // An answer may repeat the chat before it. Any other messages, such as tool calls, are part of it.
      const bool repeats_prompt = format_.has_whole_chats || starts_a_chat(messages, format_.chat);
      const bool has_own_prompt = format_.has_whole_chats && messages.size() > 1 &&
                                  !std::ranges::equal(prompt, std::span(messages).first(messages.size() - 1));
      if (repeats_prompt) messages.erase(messages.begin(), messages.end() - 1);
      Json chat = row.json();
      chat.set(format_.chat.field_messages, prompt);
      chat.set(column, std::move(messages));
      EncodedRow result = (is_rejected ? encode_rejected_ : encode_first_)(row.holding(chat));
      if (has_own_prompt) {
        result.warnings.emplace_back(
            "the two chats differ before their last message; both answers get the prompt of the chosen one");
      }
      return result;
    });
  }

 private:
  /// A chat that is the prompt, masked, and then this column.
  ChatFormat reading(const std::string& column) const {
    ChatFormat chat = format_.chat;
    chat.field_prompt = std::exchange(chat.field_messages, column);
    return chat;
  }

  /// The data's name for a property of a message.
  std::string key_for(std::string_view property) const {
    for (const auto& [target, key] : format_.chat.message_property_mappings) {
      if (target == property) return key;
    }
    return std::string(property);
  }

  /// From a list of messages, one message, or its text.
  Json::Array as_messages(const JsonField& field, std::string_view role) const {
    if (is_chat(field)) return messages_in(field);
    if (field.is<Json::Object>()) return Json::Array(1, field.json());
    return Json::Array(1, Json::Object{{key_for("role"), role}, {key_for("content"), field.string()}});
  }

  Json::Array read_prompt(const JsonField& row) const {
    if (!format_.has_whole_chats) {
      const JsonField column = row[format_.chat.field_messages];
      if (!column) column.reject("is missing; set the data set's `field_messages` to the column that holds the prompt");
      return as_messages(column, "user");
    }
    const JsonField column = answer_in(row, format_.answers.first());
    Json::Array messages = as_messages(column, "assistant");
    messages.pop_back();
    if (messages.empty()) column.reject("holds no prompt; for a prompt in a column, use `type: chat_template.default`");
    return messages;
  }

  ChatPreferenceFormat format_;
  RowEncoder encode_first_;
  RowEncoder encode_rejected_;
};

class TextPreferenceEncoder {
 public:
  TextPreferenceEncoder(const TextPreferenceFormat& format, const EncoderContext& context)
      : format_(format),
        context_(context),
        system_(format.system_format, std::vector<std::string_view>{"system"}, context.source),
        prompt_(parse(format.prompt_format, "prompt", {"prompt", "system"})),
        first_(format.answers.is_paired ? parse(format.chosen_format, "chosen", {"chosen"})
                                        : parse(format.completion_format, "completion", {"completion"})),
        rejected_(parse(format.rejected_format, "rejected", {"rejected"})) {}

  EncodedRow operator()(const JsonField& row) const {
    const AnswerColumns& answers = format_.answers;
    const std::string system = row[format_.field_system].string_or("");
    const std::string prompt = (system.empty() ? "" : system_.fill({system})) + prompt_.fill({question(row), system});
    EncodedRow result = encode_answers(row, answers, [&](bool is_rejected) {
      const JsonField column = answer_column(row, is_rejected ? answers.field_rejected : answers.first());
      const std::string answer = is_chat(column) ? content_of(column, 1) : column.string();
      EncodedRow side{
          .samples = {encode_completion(prompt, (is_rejected ? rejected_ : first_).fill({answer}), context_)}};
      if (is_chat(column) && messages_in(column).size() > 2) {
        side.warnings.emplace_back(
            "only the first two messages of a chat are read; `type: chat_template.argilla_chat` reads them all");
      }
      return side;
    });
    if (!system.empty() && !system_.uses(0) && !prompt_.uses(1))
      result.warnings.emplace_back(
          "the system text is discarded; put {system} in the `prompt_format` of a `type` mapping");
    if (format_.field_system != "system" && row[format_.field_system].is_missing())
      result.idle_settings.push_back(fmt::format("`field_system: {}`", format_.field_system));
    return result;
  }

 private:
  /// The text must use `key`, the first of `names`. As in Axolotl, an empty one stands for that alone.
  FormatString parse(const std::string& text, std::string_view key,
                     std::initializer_list<std::string_view> names) const {
    const std::string where = fmt::format("{}: `{}_format`", context_.source, key);
    FormatString parsed(text.empty() ? fmt::format("{{{}}}", key) : text, names, where);
    if (!parsed.uses(0)) refuse("{} lacks {{{}}}; add it", where, key);
    return parsed;
  }

  /// Argilla's data has `chosen_response` for `chosen`.
  static JsonField answer_column(const JsonField& row, const std::string& name) {
    return answer_in(row, row[name].is_missing() && row[name + "_response"] ? name + "_response" : name);
  }

  static std::string content_of(const JsonField& column, size_t index) {
    const Json messages = messages_in(column);
    const std::vector<JsonField> items = column.holding(messages).items();
    if (items.size() < 2) column.reject("must hold a question and its answer, but has one message");
    return items[index]["content"].string();
  }

  std::string question(const JsonField& row) const {
    if (format_.field_prompt.empty()) return content_of(answer_in(row, format_.answers.first()), 0);
    for (const std::string& column : format_.field_prompt) {
      if (!row[column].is_missing()) return row[column].string();
    }
    row[format_.field_prompt.front()].reject(
        "is missing; add it, or name its column as `field_prompt` in a `type` mapping");
  }

  TextPreferenceFormat format_;
  EncoderContext context_;
  FormatString system_;
  FormatString prompt_;
  FormatString first_;
  FormatString rejected_;
};

}  // namespace

RowEncoder make_encoder(const ChatPreferenceFormat& format, const EncoderContext& context) {
  return ChatPreferenceEncoder(format, context);
}

RowEncoder make_encoder(const TextPreferenceFormat& format, const EncoderContext& context) {
  return TextPreferenceEncoder(format, context);
}

RowEncoder make_encoder(const AnyPreferenceFormat& format, const EncoderContext& context) {
  ChatPreferenceFormat prompted;
  prompted.answers = format.answers;
  ChatPreferenceFormat whole = prompted;
  prompted.chat.field_messages = "prompt";
  whole.has_whole_chats = true;
  TextPreferenceFormat texts;
  texts.answers = format.answers;
  return [answers = format.answers, encode_texts = make_spare_encoder(texts, context),
          encode_prompted = make_spare_encoder(prompted, context),
          encode_whole = make_spare_encoder(whole, context)](const JsonField& row) {
    const JsonField answer = row[answers.first()];
    if (is_chat(row["prompt"]) || answer.is<Json::Object>()) return encode_prompted(row);
    if (!is_chat(answer)) {
      if (!answers.is_paired || row.members().size() != 2)
        return encode_texts(row);  // Another column may be the prompt.
      const Json split = with_shared_prompt(row, answers);
      return encode_texts(row.holding(split));
    }
    return row["prompt"] && (messages_in(answer).size() == 1 || !starts_a_chat(messages_in(answer), {}))
               ? encode_prompted(row)
               : encode_whole(row);
  };
}

}  // namespace burnish
