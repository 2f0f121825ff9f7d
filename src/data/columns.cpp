#include "data/columns.h"

#include <fmt/core.h>

#include "data/files/letter_case.h"
#include "data/format_string.h"
#include "data/message_text.h"
#include "text/tokenizer/utf8.h"
#include "text/trimming.h"

namespace burnish {
namespace {

using Columns = std::vector<std::string>;

Columns with(Columns columns, std::initializer_list<Names> lists) {
  for (const Names names : lists) columns.insert(columns.end(), names.begin(), names.end());
  return columns;
}

Columns with_answers(Columns columns, const AnswerColumns& answers) {
  columns.push_back(answers.first());
  columns.push_back(answers.is_paired ? answers.field_rejected : answers.field_label);
  return columns;
}

Columns read_by(const ChatFormat& chat) {
  Columns columns = {chat.field_messages, chat.field_tools, chat.field_system};
  if (!chat.field_images.empty()) columns.push_back(chat.field_images);
  return columns;
}

Columns read_by(const CompletionFormat& format) { return {format.field}; }
Columns read_by(const PromptCompletionFormat& format) { return {format.field_prompt, format.field_completion}; }
Columns read_by(const AlpacaFormat& /*format*/) { return with({"instruction", "output", "response"}, {kInputColumns}); }
Columns read_by(const TokenizedFormat& /*format*/) { return {"input_ids", "labels"}; }

Columns read_by(const InstructionFormat& format) {
  return {format.field_instruction, format.field_input, format.field_output, format.field_system};
}

Columns read_by(const ColumnsFormat& format) {
  Columns columns = {format.chat.field_tools, format.chat.field_system, "history"};
  for (const std::string* text : {&format.system, &format.user, &format.assistant})
    std::ranges::copy(FormatString(*text, "").names(), std::back_inserter(columns));
  return columns;
}

Columns read_by(const AnyFormat& /*format*/) {
  return with(
      {"tools", "system", "instruction", "output", "response", "prompt", "completion", "text", "input_ids", "labels"},
      {kChatColumns, kInputColumns});
}

Columns read_by(const ChatPreferenceFormat& format) {
  Columns columns = with_answers(read_by(format.chat), format.answers);
  columns.emplace_back("rejected_tools");
  return columns;
}

Columns read_by(const TextPreferenceFormat& format) {
  Columns columns = with_answers(format.field_prompt, format.answers);
  columns.push_back(format.field_system);
  return columns;
}

Columns read_by(const AnyPreferenceFormat& format) {
  return with(with_answers({"system", "tools", "history", "rejected_response", "rejected_tools"}, format.answers),
              {kChatColumns, kQuestionColumns, kInputColumns});
}

}  // namespace

bool is_metadata(std::string_view column) {
  constexpr std::string_view kNames[] = {"id",   "idx",      "index",  "title", "url",      "source",   "meta",
                                         "lang", "metadata", "author", "date",  "language", "timestamp"};
  return is_among(folded_name(column), kNames);
}

std::vector<std::string> columns_of(const RowFormat& format) {
  return std::visit([](const auto& typed) { return read_by(typed); }, format);
}

std::string find_column(const JsonField& row, Names names) {
  auto best = names.end();
  std::string spelling;
  for (const auto& [name, cell] : *row.json().get_if<Json::Object>()) {
    const auto found = std::find(names.begin(), best, folded_name(name));
    if (found == best || is_blank_cell(cell)) continue;
    best = found;
    spelling = name;
  }
  return spelling;
}

bool has_squad_answers(const JsonField& row) {
  return row["answers"].is<Json::Object>() && row["answers"]["text"].is<Json::Array>();
}

std::string list_columns(const JsonField& row) {
  constexpr size_t kMostNames = 8;
  constexpr size_t kLongestName = 40;
  const Json::Object& columns = *row.json().get_if<Json::Object>();
  std::string names;
  for (const auto& [name, cell] : std::span(columns).first(std::min(kMostNames, columns.size())))
    names += fmt::format("{}`{}`", names.empty() ? "" : ", ", tokenizer::repair_utf8(name.substr(0, kLongestName)));
  return columns.empty() ? "none" : names + (columns.size() > kMostNames ? " and more" : "");
}

bool is_blank_cell(const Json& cell) {
  if (const auto* text = cell.get_if<std::string>()) return trimmed(*text).empty() || *text == "[]" || *text == "{}";
  if (const auto* list = cell.get_if<Json::Array>()) return list->empty();
  if (const auto* object = cell.get_if<Json::Object>()) return object->empty();
  return cell.is_null();
}

std::string cell_text(const JsonField& cell) {
  return cell.is<int64_t>() || cell.is<double>() || cell.is<bool>() ? cell.json().dump() : cell.string();
}

std::string cell_text_or(const JsonField& cell, std::string_view fallback) {
  return cell ? cell_text(cell) : std::string(fallback);
}

std::optional<bool> truth_of(const Json& cell) {
  const auto* text = cell.get_if<std::string>();
  const std::string word = lower_case(text != nullptr ? trimmed(*text) : cell.dump());
  if (word == "true" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "0" || word == "0.0") return false;
  return std::nullopt;
}

}  // namespace burnish
