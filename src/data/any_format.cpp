// A data set without a `type`. Rows share no schema, so each is recognised by itself.
#include <algorithm>
#include <array>
#include <span>

#include "core/error.h"
#include "data/columns.h"
#include "data/files/letter_case.h"
#include "data/losses.h"
#include "data/message_dialects.h"
#include "data/message_text.h"
#include "data/preference_rows.h"
#include "data/row_encoder.h"
#include "text/trimming.h"

namespace burnish {
namespace {

struct Shape {
  std::string_view name;
  std::string_view type;
  std::string_view column;   ///< It holds a value,
  std::string_view partner;  ///< and this one is there too.

  bool fits(const JsonField& row) const { return row[column] && !row[partner].is_missing(); }

  RowFormat format() const {
    if (type == "alpaca") return AlpacaFormat{};
    if (type == "prompt_completion") return PromptCompletionFormat{};
    if (type == "completion") return CompletionFormat{};
    ChatFormat chat;
    chat.field_messages = column;
    return chat;
  }
};

constexpr Shape kShapes[] = {{"OpenAI messages", "chat_template", "messages", "messages"},
                             {"a ShareGPT conversation", "sharegpt", "conversations", "conversations"},
                             {"a conversation", "chat_template", "conversation", "conversation"},
                             {"an Alpaca instruction", "alpaca", "instruction", "output"},
                             {"a Dolly instruction", "alpaca", "instruction", "response"},
                             {"a prompt and its completion", "prompt_completion", "prompt", "completion"},
                             {"plain text", "completion", "text", "text"}};

/// Beside any other column, a `text` may be just a part of the sample: the input of a summary or of a label.
bool is_only_text(const JsonField& row) {
  return std::ranges::all_of(*row.json().get_if<Json::Object>(), [](const auto& column) {
    return column.second.is_null() || column.first == "text" || is_metadata(column.first);
  });
}

/// Whether `text` is the shape's two columns written out as one, as in Stanford's Alpaca data.
bool text_restates(const Shape& shape, const JsonField& row) {
  return row["text"].is<std::string>() &&
         std::ranges::all_of(std::array{shape.column, shape.partner}, [&](std::string_view column) {
           std::string_view text = row["text"].string();
           return row[column].is<std::string>() && skip_past(text, trimmed(row[column].string()));
         });
}

std::vector<const Shape*> shapes_of(const JsonField& row) {
  std::vector<const Shape*> found;
  for (const Shape& shape : kShapes) {
    if (!shape.fits(row)) continue;
    if (found.empty() ? shape.column == "text" && !is_only_text(row)
                      : shape.partner == "response" || shape.column == "conversation" ||
                            (shape.column == "text" && text_restates(*found.back(), row))) {
      continue;
    }
    found.push_back(&shape);
  }
  return found;
}

[[noreturn]] void refuse_unknown_shape(const JsonField& row) {
  if (row["completions"] && row["labels"]) {
    refuse(
        "the row labels the steps of a solution, which is for a reward model, and Burnish trains none; write each step "
        "as a `completion` with its `label`, and set `rl: kto`");
  }
  if (is_gemini_chat(row))
    refuse("the row is a chat in Gemini's format; set `type: chat_template` and `field_messages: contents`");
  if (has_squad_answers(row)) {
    refuse(
        "the row is in SQuAD's format; set `type: columns`, with `user: \"{{context}}\\n\\n{{question}}\"` and "
        "`assistant: \"{{answers.text.0}}\"`");
  }
  for (const Shape& shape : kShapes) {
    if (!row[shape.column] && !row[shape.column].is_missing() && row[shape.partner])
      row[shape.column].reject("is empty; fill it in, or remove the row");
  }
  const auto is_prompt = [](const auto& column) {
    return is_among(folded_name(column.first), kQuestionColumns) || is_metadata(column.first);
  };
  if (!find_column(row, kQuestionColumns).empty() && std::ranges::all_of(row.members(), is_prompt)) {
    refuse("the row has only a prompt, so there is nothing to imitate; add its answer as the column `{}`",
           row["prompt"] ? "completion" : "output");
  }
  refuse(
      "the data set has no `type`, and the row's columns ({}) do not settle it; set `type: columns`, with the columns' "
      "names in braces as in `user: \"{{Question}}\"` and `assistant: \"{{Answer}}\"`",
      list_columns(row));
}

class AnyEncoder {
 public:
  explicit AnyEncoder(const EncoderContext& context)
      : context_(context), tokenized_(make_encoder(TokenizedFormat{}, context)) {
    for (const Shape& shape : kShapes) encoders_.push_back(make_spare_encoder(shape.format(), context));
  }

  EncodedRow operator()(const JsonField& row) const {
    if (row["input_ids"]) {
      EncodedRow result = tokenized_(row);
      if (context_.options.train_on_inputs && row["labels"])
        result.warnings.emplace_back(
            "`train_on_inputs` has no effect: rows that come tokenised keep their own `labels`");
      return result;
    }
    const Shape& shape = shape_of(row);
    EncodedRow result = encoders_[&shape - std::begin(kShapes)](row);
    result.warnings.push_back(fmt::format("recognised as {} (`type: {}`)", shape.name, shape.type));
    return result;
  }

 private:
  const Shape& shape_of(const JsonField& row) const {
    const std::string_view method = preference_method_of(row);
    const bool is_accepted =
        context_.options.reads_as_format_1 || (method == "kto" && context_.may_drop(find_column(row, kLabelColumns)));
    if (!method.empty() && !is_accepted) {
      refuse(
          "this row looks like preference data; set `rl: {}`, or to train on one of its columns, the data set's `type`",
          method);
    }
    const std::vector<const Shape*> found = shapes_of(row);
    if (found.empty()) refuse_unknown_shape(row);
    if (found.size() > 1) {
      refuse("this row could be {} or {}; set the data set's `type` to {} or {}", found[0]->name, found[1]->name,
             found[0]->type, found[1]->type);
    }
    return *found.front();
  }

  EncoderContext context_;
  RowEncoder tokenized_;
  std::vector<RowEncoder> encoders_;  ///< One for each shape.
};

}  // namespace

bool has_usual_shape(const JsonField& row) { return shapes_of(row).size() == 1; }

RowEncoder make_encoder(const AnyFormat& /*format*/, const EncoderContext& context) { return AnyEncoder(context); }

}  // namespace burnish
