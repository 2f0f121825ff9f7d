#include "data/preference_rows.h"

#include <algorithm>
#include <utility>

#include "data/columns.h"
#include "data/conversation.h"
#include "data/message_dialects.h"

namespace burnish {
namespace {

constexpr std::string_view kChosenColumns[] = {"chosen", "chosen_response", "chosen_messages", "preferred_output"};
constexpr std::string_view kRejectedColumns[] = {"rejected", "rejected_response", "rejected_messages",
                                                 "non_preferred_output"};

class Renamer {
 public:
  explicit Renamer(const JsonField& row) : row_(row), result_{.columns = row.json()} {}

  /// Gives `name` the value of `source`, unless the row has that column itself.
  void copy(std::string_view name, const std::string& source) {
    if (!has(name) && !source.empty() && row_[source]) set(name, row_[source].json(), source);
  }

  /// ms-swift's `rejected_response` takes the place of what follows the last question of `messages`.
  void reject_last_answer(const std::string& chat) {
    Json::Array messages = messages_in(row_[chat]);
    const auto question = std::find_if(messages.rbegin(), messages.rend(),
                                       [](const Json& message) { return role_of_message(message, {}) == "user"; });
    set("chosen", Json::Array(question.base(), messages.end()), chat);
    messages.erase(question.base(), messages.end());
    set("prompt", std::move(messages), chat);
  }

  /// As LlamaFactory and ms-swift join them: the instruction, a line break and the input, after any `history`.
  void ask_with_texts() {
    std::string question;
    for (const Names names : {Names(kQuestionColumns), Names(kInputColumns)}) {
      const std::string column = find_column(row_, names);
      if (column.empty()) continue;
      question += (question.empty() ? "" : "\n") + cell_text(row_[column]);
      result_.sources.push_back(column);
    }
    if (question.empty()) return;
    Json::Array messages = history_messages(row_["history"]);
    messages.emplace_back(Json::Object{{"role", "user"}, {"content", question}});
    set("prompt", std::move(messages), "history");
  }

  /// OpenAI's `input` holds the chat and its tools.
  void open_input() {
    const JsonField input = row_["input"];
    if (has("prompt") || !input.is<Json::Object>() || !input["messages"]) return;
    set("prompt", input["messages"].json(), "input");
    if (input["tools"]) set("tools", input["tools"].json(), "input");
  }

  bool has(std::string_view name) const { return result_.columns.find(name) != nullptr; }

  bool is_whole_chat(std::string_view name) const {
    const JsonField column = row_.holding(result_.columns)[name];
    return is_chat(column) && starts_a_chat(messages_in(column), {});
  }

  PreferenceRow finish() { return std::move(result_); }

 private:
  void set(std::string_view name, Json value, const std::string& source) {
    result_.columns.set(name, std::move(value));
    result_.sources.push_back(source);
  }

  const JsonField& row_;
  PreferenceRow result_;
};

/// A chat that has an answer, or else a column of answers. Empty if the row has neither.
std::string answer_column_of(const JsonField& row) {
  const std::string chat = find_column(row, kChatColumns);
  return chat.empty() || lacks_answer(row) ? find_column(row, kAnswerColumns) : chat;
}

}  // namespace

std::string_view preference_method_of(const JsonField& row) {
  const bool has_answer = !answer_column_of(row).empty();
  const bool has_chosen = has_answer || !find_column(row, kChosenColumns).empty();
  if (has_chosen && !find_column(row, kRejectedColumns).empty()) return "dpo";
  const std::string label = find_column(row, kLabelColumns);
  return has_answer && !label.empty() && truth_of(row[label].json()) ? "kto" : "";
}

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

PreferenceRow with_usual_columns(const JsonField& row, bool is_paired) {
  Renamer renamer(row);
  const std::string chat = find_column(row, kChatColumns);
  const std::string_view answer = is_paired ? "chosen" : "completion";
  if (is_paired) {
    renamer.copy("chosen", "chosen_messages");
    renamer.copy("chosen", find_column(row, kChosenColumns));
    if (!renamer.has("chosen") && !chat.empty() && row["rejected_response"]) renamer.reject_last_answer(chat);
    renamer.copy("rejected", find_column(row, kRejectedColumns));
  }
  renamer.copy(answer, answer_column_of(row));
  if (!renamer.is_whole_chat(answer)) {
    renamer.copy("prompt", chat);
    renamer.open_input();
    if (!renamer.has("prompt")) renamer.ask_with_texts();
  }
  return renamer.finish();
}

}  // namespace burnish
