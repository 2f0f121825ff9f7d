// `type: columns`: the user's own texts, filled with a row's cells, become a chat.
#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "data/columnar/columnar.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/files/letter_case.h"
#include "data/format_string.h"
#include "data/message_dialects.h"
#include "data/message_text.h"
#include "data/row_encoder.h"
#include "text/trimming.h"

namespace burnish {
namespace {

/// The row's own spelling of a name that may differ from it in case, or by a space for `_`.
std::string spelling_in(const JsonField& row, const std::string& name) {
  if (!row[name].is_missing()) return name;
  const std::string wanted = folded_name(name);
  for (const auto& [spelling, cell] : *row.json().get_if<Json::Object>()) {
    if (folded_name(spelling) == wanted) return spelling;
  }
  return name;
}

/// Where a name such as "answers.text.0" leads, from member to member. A list's items count from 0, and one beyond its
/// end is an empty cell.
JsonField part_of(const JsonField& cell, std::string_view path) {
  static const Json none;
  const std::string_view step = path.substr(0, path.find('.'));
  size_t index = 0;
  const bool is_index = std::from_chars(step.begin(), step.end(), index).ptr == step.end() && !step.empty();
  if (!cell) return cell;
  const JsonField part = !is_index                     ? cell[step]
                         : index < cell.items().size() ? cell.items()[index]
                                                       : cell.holding(none);
  return step.size() == path.size() ? part : part_of(part, path.substr(step.size() + 1));
}

/// A list or an object is written as JSON, which is how a table would hold it.
std::string text_of_cell(const JsonField& cell) {
  if (!cell.is<Json::Array>() && !cell.is<Json::Object>()) return cell_text_or(cell);
  std::string text = is_blank_cell(cell.json()) ? "" : cell.json().dump();
  if (text.find(kNotUtf8Mark) != std::string::npos) cell.reject("holds bytes that are not UTF-8; store it as text");
  return text;
}

class ColumnsEncoder {
 public:
  ColumnsEncoder(const ColumnsFormat& format, const EncoderContext& context)
      : chat_(format.chat),
        context_(context),
        system_(format.system, context.source + ": `system`"),
        user_(format.user, context.source + ": `user`"),
        assistant_(format.assistant, context.source + ": `assistant`"),
        encode_chat_(make_encoder(format.chat, context)) {
    for (const auto& [key, text] : {std::pair{"user", &user_}, {"assistant", &assistant_}}) {
      if (!text->names().empty()) continue;
      refuse("{}: `{}` names no column; write one in braces, as in `{}: \"{{Column Name}}\"`", context.source, key,
             key);
    }
  }

  EncodedRow operator()(const JsonField& row) const {
    Filler filler{.row = row, .images = images_of(row)};
    Json::Array messages;
    if (const std::string system = filler.fill(system_); !trimmed(system).empty())
      messages.emplace_back(Json::Object{{"role", "system"}, {"content", system}});
    std::string question = filler.fill(user_);
    if (std::ranges::count(filler.read, "history") == 0) {
      std::ranges::move(history_messages(row["history"]), std::back_inserter(messages));
      filler.read.emplace_back("history");
    }
    messages.emplace_back(Json::Object{{"role", "user"}, {"content", std::move(question)}});
    const bool is_asked = filler.has_text;
    messages.emplace_back(Json::Object{{"role", "assistant"}, {"content", filler.fill(assistant_)}});
    // A row that nobody has filled in yet must not teach silence, nor an answer to no question.
    if (!is_asked || !filler.has_text) messages.back().set("train", false);

    Json chat = row.json();
    for (const std::string& column : filler.read) {
      if (column != filler.images) chat.set(column, {});  // Lest the chat use it a second time.
    }
    chat.set(chat_.field_messages, std::move(messages));
    EncodedRow result = encode_chat_(row.holding(chat));
    std::erase(result.read_columns, chat_.field_messages);
    std::ranges::move(filler.read, std::back_inserter(result.read_columns));
    return result;
  }

 private:
  struct Filler {
    const JsonField& row;
    std::string images;  ///< The column whose name in braces stands for its images, and not for text.
    std::vector<std::string> read;
    bool has_text = false;  ///< Whether any cell of the last text was filled in.

    JsonField cell_named(const std::string& name) {
      const size_t dot = name.find('.');
      if (dot != std::string::npos && row[spelling_in(row, name)].is_missing()) {
        const std::string column = spelling_in(row, name.substr(0, dot));
        if (!row[column].is_missing()) return part_of(row[read.emplace_back(column)], name.substr(dot + 1));
      }
      return row[read.emplace_back(spelling_in(row, name))];
    }

    static std::string marks_for(const JsonField& cell) {
      std::string marks;
      for (size_t count = images_in_cell(cell).size(); count > 0; --count) marks += kImageMark;
      return marks;
    }

    std::string fill(const FormatString& text) {
      std::vector<std::string> cells;
      has_text = false;
      for (const std::string& name : text.names()) {
        const JsonField cell = cell_named(name);
        if (cell.is_missing()) cell.reject("is missing; correct the name in braces, or add the column");
        cells.push_back(!images.empty() && spelling_in(row, name) == images ? marks_for(cell) : text_of_cell(cell));
        has_text = !trimmed(cells.back()).empty() || has_text;
      }
      return text.fill_tidily(cells);
    }
  };

  /// To a model that cannot see, or as the name of anything else, `{image}` is a text like any other.
  std::string images_of(const JsonField& row) const {
    std::string column = read_image_column(row, chat_, context_);
    if (column.empty() || !chat_.field_images.empty()) return column;
    return context_.options.sight && holds_image(row[column].json()) ? column : "";
  }

  ChatFormat chat_;
  EncoderContext context_;
  FormatString system_;
  FormatString user_;
  FormatString assistant_;
  RowEncoder encode_chat_;
};

}  // namespace

RowEncoder make_encoder(const ColumnsFormat& format, const EncoderContext& context) {
  return ColumnsEncoder(format, context);
}

}  // namespace burnish
