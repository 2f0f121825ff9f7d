#include "data/losses.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/error.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/files/letter_case.h"

namespace burnish {
namespace {

struct Part {
  Names columns;
  std::string_view remedy;
};

constexpr std::string_view kOfChats[] = {"history", "tools", "functions", "chat_template_kwargs"};
constexpr std::string_view kChosen[] = {"chosen", "chosen_messages", "preferred_output"};
constexpr std::string_view kRanked[] = {"positive_messages", "negative_messages"};
constexpr std::string_view kMedia[] = {"image", "images", "video", "videos", "audio", "audios", "rejected_images"};
constexpr std::string_view kWeights[] = {"weight", "loss_weight", "sample_weight"};

constexpr std::string_view kIntoPrompt =
    "put it into the prompt, in the data or with `type: columns` and its name in braces in `user`";
constexpr std::string_view kAsChat =
    "train the row as a chat, with `type: columns` or under `rl` with `type: chat_template.default`";

constexpr Part kParts[] = {
    {kQuestionColumns, kIntoPrompt},
    {kInputColumns, kIntoPrompt},
    {kSourceColumns, kIntoPrompt},
    {kSystemColumns, "make it the one system text of a chat, as `type: columns` and `type: chat_template.default` do"},
    {kOfChats, kAsChat},
    {kChatColumns, "set `type: chat_template`, with its name as `field_messages`"},
    {kReasoningColumns, "put it into the answer, in the data or with `type: columns` and its name in `assistant`"},
    {kChosen, "set `rl: dpo`"},
    {kRanked, "Burnish trains no embedding model or reranker, so write a `chosen` and a `rejected` answer instead"},
    {kMedia, "Burnish trains on text only, so remove the rows that need it"}};

/// Whether the cell's texts stand in `text`, in their order. A message's role is not one of them.
bool is_restated(const Json& cell, std::string_view& text) {
  if (const auto* list = cell.get_if<Json::Array>())
    return std::ranges::all_of(*list, [&](const Json& item) { return is_restated(item, text); });
  if (const auto* object = cell.get_if<Json::Object>()) {
    return std::ranges::all_of(*object, [&](const auto& member) {
      const bool is_label = member.first == "role" || member.first == "from" || member.first == "type";
      return is_label || is_restated(member.second, text);
    });
  }
  if (const auto* string = cell.get_if<std::string>()) return skip_past(text, trimmed(*string));
  return cell.is_null() || skip_past(text, cell.dump());
}

bool is_restated(const JsonField& cell, std::string_view text) {
  return is_restated(holds_messages(cell) ? unquoted_messages(cell) : cell.json(), text);
}

/// "option_a", "choice2", or beside a question one of the columns "a", "b", "c" and so on.
bool is_an_option(std::string_view name, const JsonField& row) {
  constexpr std::string_view kStems[] = {"option_", "option", "choice_", "choice"};
  constexpr std::string_view kThird[] = {"c"};
  if (name.empty() || std::string_view("abcdef0123456").find(name.back()) == std::string_view::npos) return false;
  if (name.size() > 1) return is_among(name.substr(0, name.size() - 1), kStems);
  return name[0] >= 'a' && !find_column(row, kThird).empty() && !find_column(row, kQuestionColumns).empty();
}

/// How to have a column read. Empty if it is not plainly a part of a sample.
std::string_view remedy_for(std::string_view name, const JsonField& row) {
  const auto* part = std::ranges::find_if(kParts, [&](const Part& one) { return is_among(name, one.columns); });
  if (part != std::end(kParts)) return part->remedy;
  return is_an_option(name, row) ? kIntoPrompt : "";
}

bool marks_as_bad(std::string_view name, const Json& cell, bool has_answer) {
  if ((!is_among(name, kLabelColumns) && !is_among(name, kWeights)) || truth_of(cell).value_or(true)) return false;
  const auto* text = cell.get_if<std::string>();
  const bool is_number = text != nullptr ? trimmed(*text).starts_with('0') : cell.get_if<bool>() == nullptr;
  return has_answer || !is_number || name != "label";
}

}  // namespace

bool skip_past(std::string_view& text, std::string_view piece) {
  if (piece.empty()) return true;
  if (text.empty()) return false;
  const auto* found = static_cast<const char*>(::memmem(text.data(), text.size(), piece.data(), piece.size()));
  if (found != nullptr) text.remove_prefix(found - text.data() + piece.size());
  return found != nullptr;
}

void refuse_loss(const EncoderContext& context, std::string_view name, std::string_view problem,
                 std::string_view remedy) {
  if (context.options.reads_as_format_1 || context.may_drop(name)) return;
  refuse("{}; {}; or to train without it, give the data set `may_drop: [{}]`", problem, remedy, name);
}

void refuse_unread_columns(const JsonField& row, const EncodedRow& encoded, bool has_answer,
                           const EncoderContext& context) {
  std::set<std::string> seen;  // JSON allows a key any number of times.
  for (const auto& [spelling, cell] : *row.json().get_if<Json::Object>()) {
    if (is_blank_cell(cell) || std::ranges::count(encoded.read_columns, spelling) > 0) continue;
    const std::string name = folded_name(spelling);
    const bool ranks_itself = encoded.kind == EncodedRow::Kind::Pair && is_among(name, kLabelColumns);
    if (!ranks_itself && marks_as_bad(name, cell, has_answer)) {
      refuse_loss(context, spelling,
                  fmt::format("`{}` is {}, which marks the row as bad, but this run would imitate it", spelling,
                              cell_text(row.holding(cell))),
                  is_among(name, kLabelColumns) ? "set `rl: kto`, or remove such rows" : "remove such rows");
    }
    const std::string_view remedy = seen.insert(name).second ? remedy_for(name, row) : "";
    if (remedy.empty() || context.may_drop(name)) continue;
    if (!is_among(name, kMedia) && is_restated(row.holding(cell), encoded.text)) continue;
    refuse_loss(context, spelling, fmt::format("the column `{}` is not read, so the model would not see it", spelling),
                remedy);
  }
}

}  // namespace burnish
