// Preference data that goes through a chat template.
#include <algorithm>
#include <span>
#include <utility>

#include "core/error.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/losses.h"
#include "data/message_dialects.h"
#include "data/preference_answers.h"
#include "data/preference_rows.h"
#include "data/thinking.h"

namespace burnish {
namespace {

using Messages = std::span<const Json>;

/// ms-swift's column for the tools that the rejected answer was offered, if those were others.
constexpr std::string_view kRejectedTools = "rejected_tools";

/// One answer with the chat that leads to it.
struct Side {
  Json::Array messages;
  size_t prompt_size = 0;
  bool was_whole = false;  ///< Its column repeats the chat, so only the other side shows where the answer starts.
};

/// The value that the row was rendered with, if it had one of its own.
std::optional<bool> thinking_switch_of(const EncodedRow& row) {
  for (const bool value : {false, true}) {
    if (row.prompt.variables.contains({std::string(kThinkingSwitch), Json(value).dump()})) return value;
  }
  return std::nullopt;
}

class ChatPreferenceEncoder {
 public:
  ChatPreferenceEncoder(const ChatPreferenceFormat& format, const EncoderContext& context)
      : format_(format),
        context_(context),
        encode_first_(make_encoder(reading(format.answers.first()), context)),
        encode_rejected_(make_spare_encoder(reading(format.answers.field_rejected), context)) {}

  EncodedRow operator()(const JsonField& row) const {
    const AnswerColumns& answers = format_.answers;
    std::vector<Side> sides = read_sides(row);
    const bool shares_prompt = sides.size() == 1 || start_where_they_part(sides[0], sides[1]);
    const bool has_own_tools = answers.is_paired && row[kRejectedTools] && row[kRejectedTools].json() != Json("");
    std::optional<bool> first_switch;
    EncodedRow result = encode_answers(row, answers, [&](bool is_rejected) {
      const auto& [messages, prompt_size, was_whole] = sides[is_rejected ? 1 : 0];
      const auto answer = messages.begin() + static_cast<ptrdiff_t>(prompt_size);
      Json chat = row.json();
      chat.set(format_.chat.field_messages, Json::Array(messages.begin(), answer));
      chat.set(is_rejected ? answers.field_rejected : answers.first(), Json::Array(answer, messages.end()));
      if (is_rejected && has_own_tools) chat.set(format_.chat.field_tools, row[kRejectedTools].json());
      if (is_rejected) return encode_rejected(row, chat, first_switch);
      EncodedRow first = encode_first_(row.holding(chat));
      first_switch = thinking_switch_of(first);
      return first;
    });
    if (has_own_tools) result.read_columns.emplace_back(kRejectedTools);
    if (format_.has_whole_chats) std::erase(result.read_columns, format_.chat.field_messages);
    const auto is_revised = [](const Side& side) { return side.was_whole && side.messages.size() > 2; };
    if (!shares_prompt || has_own_tools || std::ranges::any_of(sides, is_revised)) result.prompt.revised = 1;
    if (!shares_prompt)
      result.warnings.emplace_back("the two chats differ before their answers; each keeps its own prompt");
    return result;
  }

 private:
  /// A pair has one prompt, so the chosen answer decides `enable_thinking` for both.
  EncodedRow encode_rejected(const JsonField& row, Json& chat, std::optional<bool> chosen_switch) const {
    EncodedRow rejected = encode_rejected_(row.holding(chat));
    const std::optional<bool> own = thinking_switch_of(rejected);
    if (own == chosen_switch) return rejected;
    const JsonField given = row["chat_template_kwargs"];
    Json variables = given && !is_blank_cell(given.json()) ? unquoted(given) : Json(Json::Object{});
    variables.set(kThinkingSwitch, chosen_switch.value_or(own == false));
    chat.set("chat_template_kwargs", std::move(variables));
    return encode_rejected_(row.holding(chat));
  }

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
    return Json::Array(1, Json::Object{{key_for("role"), role}, {key_for("content"), cell_text(field)}});
  }

  std::vector<Side> read_sides(const JsonField& row) const {
    const AnswerColumns& answers = format_.answers;
    const JsonField asked = row[format_.chat.field_messages];
    // KTO also takes a whole chat beside its label.
    const bool is_labelled_chat = !answers.is_paired && row[answers.first()].is_missing() && is_chat(asked);
    Json::Array prompt;
    if (!format_.has_whole_chats && !is_labelled_chat) {
      if (!asked) asked.reject("is missing; set the data set's `field_messages` to the column that holds the prompt");
      prompt = as_messages(asked, "user");
    }
    std::vector<JsonField> columns = {is_labelled_chat ? asked : answer_in(row, answers.first())};
    if (answers.is_paired) columns.push_back(answer_in(row, answers.field_rejected));
    std::vector<Side> sides;
    for (const JsonField& column : columns) {
      Json::Array given = as_messages(column, "assistant");
      const bool is_whole = starts_a_chat(given, format_.chat) || (prompt.empty() && given.size() > 1);
      if (sides.empty() && is_whole && !prompt.empty() && are_same(prompt.back(), given.back())) prompt.pop_back();
      if (prompt.empty() && !is_whole && !sides.empty())
        prompt.assign(sides[0].messages.begin(), sides[0].messages.end() - 1);
      if (prompt.empty() && given.size() == 1)
        column.reject("holds no prompt; for a prompt in a column, use `type: chat_template.default`");
      Json::Array messages = is_whole ? merged(prompt, std::move(given)) : joined(prompt, given);
      const size_t prompt_size = is_whole ? messages.size() - 1 : prompt.size();
      sides.push_back({.messages = std::move(messages), .prompt_size = prompt_size, .was_whole = is_whole});
    }
    return sides;
  }

  static Json::Array joined(Messages first, Messages second) {
    Json::Array messages(first.begin(), first.end());
    messages.insert(messages.end(), second.begin(), second.end());
    return messages;
  }

  bool are_same(const Json& one, const Json& other) const { return is_same_message(one, other, format_.chat); }

  /// Whether `all` has each of `some`, in their order.
  bool includes(Messages all, Messages some) const {
    for (const Json& message : all) {
      if (!some.empty() && are_same(message, some.front())) some = some.subspan(1);
    }
    return some.empty();
  }

  /// A prompt and a chat that repeats it. Either may have turns that the other lacks.
  Json::Array merged(Messages prompt, Json::Array chat) const {
    if (prompt.empty()) return chat;
    const Messages history = Messages(chat).first(chat.size() - 1);
    if (includes(prompt, history)) return joined(prompt, Messages(chat).last(1));
    const auto is_system = [&](const Json& message) { return role_of_message(message, format_.chat) == "system"; };
    const size_t lead = is_system(prompt.front()) && !is_system(chat.front()) ? 1 : 0;
    if (!includes(history, prompt.subspan(lead))) {
      const std::string& column = format_.chat.field_messages;
      refuse_loss(context_, column, fmt::format("an answer repeats a chat that lacks a message of `{}`", column),
                  "make the two agree");
    }
    return joined(prompt.first(lead), chat);
  }

  /// Two whole chats may part at an earlier answer than their last. Returns false if they part at another message.
  bool start_where_they_part(Side& chosen, Side& rejected) const {
    if (!chosen.was_whole || !rejected.was_whole) return true;
    size_t shared = 0;
    while (shared < std::min(chosen.prompt_size, rejected.prompt_size) &&
           are_same(chosen.messages[shared], rejected.messages[shared])) {
      ++shared;
    }
    for (const Side* side : {&chosen, &rejected}) {
      if (shared < side->prompt_size && starts_a_chat(Json::Array(1, side->messages[shared]), format_.chat))
        return false;
    }
    chosen.prompt_size = rejected.prompt_size = shared;
    return true;
  }

  ChatPreferenceFormat format_;
  EncoderContext context_;
  RowEncoder encode_first_;
  RowEncoder encode_rejected_;
};

}  // namespace

RowEncoder make_encoder(const ChatPreferenceFormat& format, const EncoderContext& context) {
  return ChatPreferenceEncoder(format, context);
}

}  // namespace burnish
