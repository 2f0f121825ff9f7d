#include "data/suggestion.h"

#include <algorithm>

#include "core/error.h"
#include "data/columns.h"
#include "data/files/letter_case.h"
#include "data/losses.h"
#include "data/message_dialects.h"
#include "data/preference_rows.h"
#include "data/row_encoder.h"
#include "data/source.h"

namespace burnish {
namespace {

constexpr size_t kRowsRead = 1000;
constexpr size_t kBytesRead = size_t{16} << 20;

// Names that make a side of an exchange only for want of a better one.
constexpr std::string_view kOtherQuestions[] = {"user", "human", "q", "request", "text", "sentence", "article"};
constexpr std::string_view kOtherAnswers[] = {"assistant", "reply", "a", "answers", "summary", "translation", "label"};

std::vector<Json> first_rows(const DatasetOptions& dataset, const HubSettings& hub) {
  std::vector<std::string> wanted = columns_of(AnyFormat{});
  wanted.insert(wanted.end(), {"chosen", "rejected", "history"});
  for (const Names names : {Names(kQuestionColumns), Names(kAnswerColumns), Names(kLabelColumns)})
    wanted.insert(wanted.end(), names.begin(), names.end());
  const Notify quiet = [](const std::string& /*text*/) {};
  const DataFile file = find_data(dataset, hub, quiet).front().files.front();
  RowFile reader(file, wanted, quiet);
  std::vector<Json> rows;
  for (size_t bytes = 0; rows.size() < kRowsRead && bytes < kBytesRead;) {
    std::optional<RawRow> raw = reader.next();
    if (!raw) break;
    bytes += raw->text.size();
    rows.push_back(columns_of_row(*raw, file.name));
  }
  return rows;
}

/// One row with every column that any has filled in.
Json overlay(const std::vector<Json>& rows) {
  constexpr size_t kMostColumnsNoted = 200;
  Json all = Json::Object{};
  for (const Json& row : rows) {
    for (const auto& [name, cell] : *row.get_if<Json::Object>()) {
      const bool has_room = all.get_if<Json::Object>()->size() < kMostColumnsNoted;
      if (has_room && !is_blank_cell(cell) && all.find(name) == nullptr) all.set(name, cell);
    }
  }
  return all;
}

/// The first of these columns that holds a plain value, in braces; or else nothing.
std::string field_for(const JsonField& row, Names names) {
  const std::string column = find_column(row, names);
  return column.empty() || row[column].is<Json::Array>() || row[column].is<Json::Object>() ? "" : '{' + column + '}';
}

std::string joined(const std::string& first, std::string_view gap, const std::string& second) {
  return first + std::string(first.empty() || second.empty() ? "" : gap) + second;
}

/// Those that could be part of a chat, and that `text` does not name in braces.
std::vector<std::string> plain_columns(const JsonField& row, const std::string& text) {
  std::vector<std::string> names;
  for (const auto& [name, cell] : row.members()) {
    const bool is_plain = !cell.is<Json::Array>() && !cell.is<Json::Object>();
    if (is_plain && !is_metadata(name) && text.find(fmt::format("{{{}}}", name)) == std::string::npos)
      names.emplace_back(name);
  }
  return names;
}

std::pair<std::string, std::string> wordiest_two(const JsonField& row, const std::vector<std::string>& columns) {
  const auto letters_in = [&](const std::string& name) {
    return std::ranges::count_if(cell_text(row[name]), [](unsigned char byte) { return byte >= 'A'; });
  };
  std::vector<std::pair<ptrdiff_t, size_t>> ranks;
  ranks.reserve(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) ranks.emplace_back(-letters_in(columns[i]), i);
  std::ranges::sort(ranks);
  const auto [first, second] = std::minmax(ranks[0].second, ranks[1].second);
  return {columns[first], columns[second]};
}

/// A usual column, or else the only one that plainly holds images. Empty if there is none.
std::string image_column_in(const JsonField& row, const DatasetOptions& dataset) {
  const auto is_dropped = [&](std::string_view name) {
    return std::ranges::count(dataset.may_drop, folded_name(name), folded_name) > 0;
  };
  if (std::string usual = image_column_of(row, ""); !usual.empty()) return is_dropped(usual) ? "" : usual;
  std::vector<std::string> found;
  for (const auto& [name, cell] : row.members()) {
    if (holds_image(cell.json()) && !is_metadata(name) && !is_dropped(name)) found.emplace_back(name);
  }
  return found.size() == 1 ? found.front() : "";
}

/// An image with one text is a caption, whatever that column's name.
Suggestion as_captions(const JsonField& row, const std::string& images) {
  constexpr std::string_view kCaptions[] = {"caption", "text", "description"};
  const std::string field = '{' + images + '}';
  std::string answer = field_for(row, kAnswerColumns);
  if (answer.empty()) answer = field_for(row, kCaptions);
  if (const auto others = plain_columns(row, field); answer.empty() && others.size() == 1)
    answer = '{' + others[0] + '}';
  const std::string system = field_for(row, kSystemColumns);
  if (answer.empty() || !plain_columns(row, system + field + answer).empty()) return {};
  return {.keys = {{"type", "columns"}, {"system", system}, {"user", field}, {"assistant", answer}}};
}

Suggestion as_columns(const JsonField& row, const std::string& images) {
  if (Suggestion captions = images.empty() ? Suggestion() : as_captions(row, images); !captions.keys.empty())
    return captions;
  const std::string seen = images.empty() ? "" : '{' + images + '}';
  const std::string question = field_for(row, kQuestionColumns);
  const std::string input = field_for(row, kInputColumns);
  // An input follows its instruction, as in other trainers, and a context comes before its question.
  std::string user = row["input"] ? joined(question, "\n", input) : joined(input, "\n\n", question);
  user = joined(field_for(row, Names(kSourceColumns).first(5)), "\n\n", user);
  if (user.empty()) user = field_for(row, kOtherQuestions);
  std::string answer = field_for(row, kAnswerColumns);
  if (answer.empty()) answer = field_for(row, kOtherAnswers);
  if (answer.empty() && has_squad_answers(row)) answer = "{answers.text.0}";

  if (user.empty() || answer.empty()) {
    const std::vector<std::string> columns = plain_columns(row, seen);
    if (columns.size() < 2) return {};
    return {.unused = columns, .example = wordiest_two(row, columns)};
  }
  if (const std::string reasoning = field_for(row, kReasoningColumns); !reasoning.empty())
    answer = fmt::format("<think>\n{}\n</think>\n\n{}", reasoning, answer);
  const std::string system = field_for(row, kSystemColumns);
  return {.keys = {{"type", "columns"}, {"system", system}, {"user", user}, {"assistant", answer}},
          .unused = plain_columns(row, system + user + answer + seen + "{history}{tools}")};
}

Suggestion format_of(const std::vector<Json>& rows, const JsonField& all, const std::string& images,
                     const DatasetOptions& dataset, bool may_be_preferences) {
  const bool needs_chat =
      !find_column(all, kSystemColumns).empty() || all["history"] || all["tools"] || !images.empty();

  const auto method_of = [&](const Json& row) { return preference_method_of(JsonField(row, dataset.source)); };
  const std::string_view method = may_be_preferences ? method_of(rows.front()) : "";
  // A label that is not always true or false is a class.
  if (method == "dpo" || (method == "kto" && std::ranges::count(rows, method, method_of) == std::ssize(rows))) {
    if (!needs_chat || !all["prompt"].is<std::string>() || is_chat(all[method == "dpo" ? "chosen" : "completion"]))
      return {.rl = method};
    return {.rl = method, .keys = {{"type", "chat_template.default"}, {"field_messages", "prompt"}}};
  }
  if (is_gemini_chat(all)) {
    return {.keys = {{"type", "chat_template"}, {"field_messages", "contents"}}};
  }
  if (all["input_ids"] || !find_column(all, kChatColumns).empty() || is_chat(all["prompt"]) ||
      is_chat(all["completion"]))
    return {};
  const bool has_more =
      needs_chat || !find_column(all, kReasoningColumns).empty() || !find_column(all, kSourceColumns).empty();
  return has_more || !has_usual_shape(JsonField(rows.front(), dataset.source)) ? as_columns(all, images) : Suggestion{};
}

/// Every way to give an image spells a key or a type that starts so, even in JSON within a string or a cell.
bool may_have_image(const RawRow& row) {
  const auto has = [&](std::string_view word) {
    std::string_view text = row.text;
    return skip_past(text, word);
  };
  if (has("\"image") || has("\"Image") || has("\"IMAGE")) return true;
  return !row.columns.is_null() && !image_column_of(JsonField(row.columns, ""), "").empty();
}

}  // namespace

Suggestion suggest_format(const DatasetOptions& dataset, const HubSettings& hub, bool may_be_preferences,
                          bool sees_images) {
  const std::vector<Json> rows = first_rows(dataset, hub);
  if (rows.empty()) return {};
  const Json columns = overlay(rows);
  const JsonField all(columns, dataset.source);
  const std::string images = sees_images ? image_column_in(all, dataset) : "";
  Suggestion suggestion = format_of(rows, all, images, dataset, may_be_preferences);
  if (images.empty() || is_among(folded_name(images), kImageColumns)) return suggestion;
  if (const std::string chat = find_column(all, kChatColumns);
      suggestion.keys.empty() && suggestion.rl.empty() && !chat.empty())
    suggestion.keys = {{"type", "chat_template"}, {"field_messages", chat}};
  if (!suggestion.keys.empty()) suggestion.keys.emplace_back("field_images", images);
  return suggestion;
}

bool may_have_images(const DatasetOptions& dataset, const HubSettings& hub) {
  if (dataset.chat() != nullptr && !dataset.chat()->field_images.empty()) return true;
  const Notify quiet = [](const std::string& /*text*/) {};
  const std::vector<std::string> wanted = columns_of(dataset.format);
  for (const DataPart& part : find_data(dataset, hub, quiet)) {
    for (const DataFile& file : part.files) {
      RowFile reader(file, wanted, quiet);
      while (const std::optional<RawRow> row = reader.next()) {
        if (may_have_image(*row)) return true;
      }
    }
  }
  return false;
}

}  // namespace burnish
