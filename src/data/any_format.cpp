// A data set without a `type`. Rows share no schema, so each is recognised by itself.
#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "core/error.h"
#include "data/columns.h"
#include "data/message_text.h"
#include "data/row_encoder.h"

namespace burnish {
namespace {

struct Shape {
  std::string_view name;
  std::string_view type;
  std::string_view column;   ///< It holds a value,
  std::string_view partner;  ///< and this one is there too.
  RowEncoder encode;

  bool fits(const JsonField& row) const { return row[column] && !row[partner].is_missing(); }
};

const Json::Object& columns_of(const JsonField& row) { return *row.json().get_if<Json::Object>(); }

/// Beside any other column, a `text` may be just a part of the sample: the input of a summary or of a label.
bool is_only_text(const JsonField& row) {
  return std::ranges::all_of(columns_of(row), [](const auto& column) {
    return column.second.is_null() || column.first == "text" || is_metadata(column.first);
  });
}

/// Whether `text` is the shape's two columns written out as one, as in Stanford's Alpaca data.
bool text_restates(const Shape& shape, const JsonField& row) {
  return row["text"].is<std::string>() &&
         std::ranges::all_of(std::array{shape.column, shape.partner}, [&](std::string_view column) {
           return row[column].is<std::string>() &&
                  row["text"].string().find(trimmed(row[column].string())) != std::string::npos;
         });
}

[[noreturn]] void refuse_unknown_shape(const JsonField& row) {
  constexpr size_t kMostNames = 8;
  constexpr size_t kLongestName = 40;
  std::string names;
  for (const auto& [name, value] : std::span(columns_of(row)).first(std::min(kMostNames, columns_of(row).size())))
    names += fmt::format("{}`{}`", names.empty() ? "" : ", ", name.size() > kLongestName ? "..." : name);
  refuse(
      "the data set has no `type`, and the row's columns ({}) do not settle it; set `type` to chat_template, alpaca, "
      "prompt_completion or completion, or to a mapping such as {{field_instruction: question, field_output: answer}}",
      names.empty() ? "none" : names);
}

class AnyEncoder {
 public:
  explicit AnyEncoder(const EncoderContext& context)
      : tokenized_(make_encoder(TokenizedFormat{}, context)), train_on_inputs_(context.options.train_on_inputs) {
    ChatFormat sharegpt;
    sharegpt.field_messages = "conversations";
    const auto add = [&](Shape shape, const RowFormat& format) {
      shape.encode = make_spare_encoder(format, context);
      shapes_.push_back(std::move(shape));
    };
    add({"OpenAI messages", "chat_template", "messages", "messages"}, ChatFormat{});
    add({"a ShareGPT conversation", "sharegpt", "conversations", "conversations"}, sharegpt);
    add({"an Alpaca instruction", "alpaca", "instruction", "output"}, AlpacaFormat{});
    add({"a prompt and its completion", "prompt_completion", "prompt", "completion"}, PromptCompletionFormat{});
    add({"plain text", "completion", "text", "text"}, CompletionFormat{});
  }

  EncodedRow operator()(const JsonField& row) const {
    if (row["input_ids"]) {
      EncodedRow result = tokenized_(row);
      if (train_on_inputs_ && row["labels"])
        result.warnings.emplace_back(
            "`train_on_inputs` has no effect: rows that come tokenised keep their own `labels`");
      return result;
    }
    const Shape& shape = shape_of(row);
    EncodedRow result = shape.encode(row);
    result.warnings.push_back(fmt::format("recognised as {} (`type: {}`)", shape.name, shape.type));
    return result;
  }

 private:
  const Shape& shape_of(const JsonField& row) const {
    if ((row["chosen"] && row["rejected"]) || (row["completion"] && row["label"])) {
      refuse(
          "this row looks like preference data; set `rl: {}`, or to train on one of its columns, the data set's `type`",
          row["chosen"] ? "dpo" : "kto");
    }
    const Shape* found = nullptr;
    for (const Shape& shape : shapes_) {
      if (!shape.fits(row) || (found != nullptr && shape.column == "text" && text_restates(*found, row))) continue;
      if (found != nullptr) {
        refuse("this row could be {} or {}; set the data set's `type` to {} or {}", found->name, shape.name,
               found->type, shape.type);
      }
      found = &shape;
    }
    if (found == nullptr || (found->column == "text" && !is_only_text(row))) refuse_unknown_shape(row);
    return *found;
  }

  RowEncoder tokenized_;
  bool train_on_inputs_;
  std::vector<Shape> shapes_;
};

}  // namespace

RowEncoder make_encoder(const AnyFormat& /*format*/, const EncoderContext& context) { return AnyEncoder(context); }

RowEncoder make_spare_encoder(const RowFormat& format, const EncoderContext& context) {
  struct Held {
    std::vector<std::string> notices;
    Notify notify = [this](const std::string& text) { notices.push_back(text); };
  };
  const auto held = std::make_shared<Held>();
  const EncoderContext quiet{
      .files = context.files, .options = context.options, .source = context.source, .notify = held->notify};
  try {
    return [held, encode = std::visit([&](const auto& typed) { return make_encoder(typed, quiet); }, format)](
               const JsonField& row) {
      EncodedRow result = encode(row);
      result.warnings.insert(result.warnings.end(), held->notices.begin(), held->notices.end());
      return result;
    };
  } catch (const InputError& error) {
    return [message = std::string(error.what())](const JsonField& /*row*/) -> EncodedRow { refuse("{}", message); };
  }
}

}  // namespace burnish
