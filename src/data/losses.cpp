#include "data/losses.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <set>

#include <fmt/format.h>

#include "core/error.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/files/letter_case.h"
#include "text/trimming.h"

namespace burnish {
namespace {

struct Part {
  Names columns;
  std::string_view remedy;
};

constexpr std::string_view kOfChats[] = {"history", "tools", "functions", "rejected_tools", "chat_template_kwargs"};
constexpr std::string_view kChosen[] = {"chosen", "chosen_messages", "preferred_output"};
constexpr std::string_view kRanked[] = {"positive_messages", "negative_messages"};
constexpr std::string_view kMedia[] = {"video", "videos", "audio", "audios"};
constexpr std::string_view kRejectedImages[] = {"rejected_images"};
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
    {kImageColumns,
     "train the row as a chat with one column of images, as `type: columns` and under `rl` `type: "
     "chat_template.default` do"},
    {kRejectedImages, "the two answers must follow the same images, so remove such rows"},
    {kMedia, "Burnish trains on text and images only, so remove the rows that need it"}};

/// A text below this size may stand in a sample by chance.
constexpr size_t kTellingBytes = 16;

/// In their order. A message's role is not one of them.
void add_texts(const Json& cell, std::vector<std::string>& texts) {
  if (const auto* list = cell.get_if<Json::Array>()) {
    for (const Json& item : *list) add_texts(item, texts);
  } else if (const auto* object = cell.get_if<Json::Object>()) {
    for (const auto& [key, member] : *object) {
      if (key != "role" && key != "from" && key != "type") add_texts(member, texts);
    }
  } else if (!cell.is_null()) {
    const auto* string = cell.get_if<std::string>();
    texts.emplace_back(string != nullptr ? trimmed(*string) : cell.dump());
  }
}

std::vector<std::string> texts_in_cell(const JsonField& cell) {
  std::vector<std::string> texts;
  if (cell) add_texts(holds_messages(cell) ? unquoted_messages(cell) : cell.json(), texts);
  return texts;
}

/// Whether the pieces stand in `text`, in their order. A short one must not be part of a longer word or number.
bool stand_in(std::string_view text, const std::vector<std::string>& pieces) {
  const auto joins_at = [text](size_t at) {
    const auto is_in_word = [](unsigned char byte) { return std::isalnum(byte) != 0; };
    return at > 0 && at < text.size() && is_in_word(text[at - 1]) && is_in_word(text[at]);
  };
  std::string_view rest = text;
  return std::ranges::all_of(pieces, [&](const std::string& piece) {
    while (skip_past(rest, piece)) {
      const size_t end = text.size() - rest.size();
      if (piece.empty() || piece.size() >= kTellingBytes || (!joins_at(end - piece.size()) && !joins_at(end)))
        return true;
    }
    return false;
  });
}

/// Whether an unread cell is in the sample all the same. A short one must have come there with a column that was read,
/// and not from the template; and if it `belongs_in_prompt`, not with the answer.
bool is_restated(const JsonField& cell, const JsonField& row, const EncodedRow& encoded, bool belongs_in_prompt) {
  const std::vector<std::string> pieces = texts_in_cell(cell);
  if (!stand_in(encoded.text, pieces)) return false;
  if (std::ranges::any_of(pieces, [](const std::string& piece) { return piece.size() >= kTellingBytes; })) return true;
  return std::ranges::any_of(encoded.read_columns, [&](const std::string& name) {
    if (belongs_in_prompt && is_among(folded_name(name), kAnswerColumns)) return false;
    return stand_in(fmt::format("{}", fmt::join(texts_in_cell(row[name]), "\n")), pieces);
  });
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

void check_unread_images(const JsonField& row, EncodedRow& encoded, const EncoderContext& context) {
  if (!encoded.samples.empty() && !encoded.samples.front().images.empty()) return;
  for (const auto& [name, cell] : *row.json().get_if<Json::Object>()) {
    if (encoded.is_tokenized && !is_blank_cell(cell) && (name == "pixel_values" || is_among(name, kImageColumns))) {
      refuse_loss(context, name, fmt::format("the row comes tokenised, so the model would not see `{}`", name),
                  "give it as a chat with its images");
    }
    if (!holds_image(cell) || std::ranges::count(encoded.read_columns, name) > 0 || context.may_drop(name)) continue;
    const std::string problem = fmt::format("`{:.40}` holds an image, and is not read", name);
    constexpr std::string_view kRemedy = "if the model is to see it, name it as `field_images` of a chat's `type`";
    if (encoded.text.find(kImageMark) != std::string::npos) refuse_loss(context, name, problem, kRemedy);
    encoded.warnings.push_back(fmt::format("{}; {}", problem, kRemedy));
    return;
  }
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
    const bool is_text = !is_among(name, kMedia) && !is_among(name, kImageColumns) && !is_among(name, kRejectedImages);
    if (is_text && is_restated(row.holding(cell), row, encoded, remedy == kIntoPrompt)) continue;
    refuse_loss(context, spelling, fmt::format("the column `{}` is not read, so the model would not see it", spelling),
                remedy);
  }
}

}  // namespace burnish
