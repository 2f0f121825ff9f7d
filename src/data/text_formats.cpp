// The formats that need no chat template: `completion`, `alpaca`, `prompt_completion` and the user's own mapping.
#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/files/letter_case.h"
#include "data/format_string.h"
#include "data/row_encoder.h"

namespace burnish {
namespace {

int32_t eos_id(const EncoderContext& context) {
  const std::optional<int32_t> id = context.files.special_id("eos_token");
  if (!id)
    refuse("{}: the tokenizer names no token to end a sample with; set `special_tokens.eos_token`", context.source);
  return *id;
}

void end_with(std::vector<int32_t>& ids, int32_t eos) {
  if (!ids.empty() && ids.back() != eos) ids.push_back(eos);
}

void warn_of_discarded(const JsonField& row, std::string_view column, EncodedRow& result) {
  if (!row[column] || row[column].json() == Json("") || row[column].json() == Json(Json::Array{})) return;
  result.warnings.push_back(fmt::format(
      "`{}` is discarded, since this format has no place for it; use a `type` mapping, or write the row as `messages`",
      column));
}

/// For a row with no input. Names the first column that looks like one or, with `any_text`, that holds unused text.
void warn_of_unread_input(const JsonField& row, const InstructionFormat& format, bool any_text, EncodedRow& result) {
  constexpr std::string_view kLikeInput[] = {"input", "inputs", "context", "input_text"};
  constexpr size_t kLongestName = 40;
  std::string_view unread;
  for (const auto& [name, value] : *row.json().get_if<Json::Object>()) {
    const std::string* text = value.get_if<std::string>();
    const bool is_read = name == format.field_instruction || name == format.field_output || name == format.field_system;
    if (text == nullptr || text->empty() || is_read) continue;
    if (std::ranges::count(kLikeInput, lower_case(trimmed(name))) > 0) {
      unread = name;
      break;
    }
    if (any_text && unread.empty() && name != "system" && name != "text" && !is_metadata(name)) unread = name;
  }
  if (unread.empty()) return;
  result.warnings.push_back(fmt::format(
      "`{}` is not read; if it is the input, rename it to `{}`, or name it as `field_input` in a `type` mapping",
      unread.substr(0, kLongestName), format.field_input));
}

/// As in Axolotl, neither of the two formats stands in for the other.
void warn_of_default_format(const InstructionFormat& format, bool has_input, EncodedRow& result) {
  static const InstructionFormat usual;
  const bool sets_format = format.format != usual.format;
  const bool sets_other = format.no_input_format != usual.no_input_format;
  if (!has_input && sets_format && !sets_other) {
    result.warnings.emplace_back(
        "the row has no input, so `format` is not used and the prompt is the bare instruction; set `no_input_format`");
  } else if (has_input && sets_other && !sets_format) {
    result.warnings.emplace_back(
        "the row has an input, so `no_input_format` is not used and the prompt is the bare instruction and input; set "
        "`format`");
  }
}

constexpr std::string_view kSystemName[] = {"system"};
constexpr std::string_view kPromptNames[] = {"instruction", "input"};

/// A masked prompt and a trained answer, tokenised apart.
class InstructionEncoder {
 public:
  /// `is_built_in` says that the user did not choose the columns.
  InstructionEncoder(const InstructionFormat& format, const EncoderContext& context, bool is_built_in)
      : format_(format),
        is_built_in_(is_built_in),
        context_(context),
        system_(format.system_format, kSystemName, context.source + ": `system_format`"),
        with_input_(format.format, kPromptNames, context.source + ": `format`"),
        without_input_(format.no_input_format, std::span(kPromptNames).first(1),
                       context.source + ": `no_input_format`"),
        eos_(eos_id(context)) {}

  EncodedRow operator()(const JsonField& row) const {
    const std::string& instruction = row[format_.field_instruction].string();
    const std::string input = row[format_.field_input].string_or("");
    const std::string system = format_.field_system.empty()
                                   ? format_.system_prompt
                                   : row[format_.field_system].string_or(format_.system_prompt);
    const std::string prompt = (system.empty() ? "" : system_.fill({system})) +
                               (input.empty() ? without_input_ : with_input_).fill({instruction, input});

    SampleTokens sample{.input_ids = context_.files.encode_start(prompt).ids};
    sample.labels =
        context_.options.train_on_inputs ? sample.input_ids : std::vector(sample.input_ids.size(), kMaskedLabel);
    const std::vector<int32_t> answer = encode_answer(row[format_.field_output].string_or(""));
    sample.input_ids.insert(sample.input_ids.end(), answer.begin(), answer.end());
    sample.labels.insert(sample.labels.end(), answer.begin(), answer.end());

    EncodedRow result;
    result.samples.push_back(std::move(sample));
    const auto check_column = [&](std::string_view usual, const std::string& column) {
      if (column.empty() || (column == usual && usual != "output") || !row[column].is_missing()) return;
      result.idle_settings.push_back(fmt::format("`field_{}: {}`", usual, column));
    };
    check_column("input", format_.field_input);
    check_column("output", format_.field_output);
    check_column("system", format_.field_system);
    if (input.empty() && format_.field_input == "input")
      warn_of_unread_input(row, format_, is_built_in_ && row["input"].is_missing(), result);
    warn_of_default_format(format_, !input.empty(), result);
    if (!input.empty() && !instruction.empty() && instruction != input && !with_input_.uses(0)) {
      result.warnings.emplace_back(
          "the instruction is discarded, since the row has an input and `format` lacks {instruction}; add it there");
    }
    if (!input.empty() && instruction != input && !with_input_.uses(1)) {
      result.warnings.emplace_back("the input is discarded, since `format` lacks {input}; add it there");
    }
    return result;
  }

 private:
  std::vector<int32_t> encode_answer(std::string_view text) const {
    std::vector<int32_t> ids = context_.files.tokenizer().encode(text).ids;
    if (!ids.empty() && ids[0] != eos_ && ids[0] == context_.files.special_id("bos_token")) ids.erase(ids.begin());
    end_with(ids, eos_);
    return ids;
  }

  InstructionFormat format_;
  bool is_built_in_;
  EncoderContext context_;
  FormatString system_;
  FormatString with_input_;
  FormatString without_input_;
  int32_t eos_;
};

}  // namespace

SampleTokens encode_completion(const std::string& prompt, const std::string& completion,
                               const EncoderContext& context) {
  Encoding encoding = context.files.encode_start(prompt + completion);
  SampleTokens sample{.input_ids = std::move(encoding.ids)};
  if (!completion.empty()) end_with(sample.input_ids, eos_id(context));
  sample.labels = sample.input_ids;
  if (context.options.train_on_inputs) return sample;
  for (size_t i = 0; i < encoding.spans.size() && encoding.spans[i].end <= prompt.size(); ++i)
    sample.labels[i] = kMaskedLabel;
  return sample;
}

RowEncoder make_encoder(const PromptCompletionFormat& format, const EncoderContext& context) {
  ChatFormat chat;
  chat.field_prompt = format.field_prompt;
  chat.field_messages = format.field_completion;
  return [format, context, encode_chat = make_spare_encoder(chat, context)](const JsonField& row) {
    const JsonField prompt = row[format.field_prompt];
    const JsonField completion = row[format.field_completion];
    if (prompt.is_missing()) prompt.reject("is missing; add it, or name its column in `field_prompt`");
    if (completion.is_missing()) completion.reject("is missing; add it, or name its column in `field_completion`");
    if (prompt.is<Json::Array>() || (holds_messages(prompt) && holds_messages(completion))) return encode_chat(row);
    EncodedRow result{.samples = {encode_completion(prompt.string_or(""), completion.string_or(""), context)}};
    warn_of_discarded(row, "system", result);
    return result;
  };
}

RowEncoder make_encoder(const InstructionFormat& format, const EncoderContext& context) {
  return InstructionEncoder(format, context, false);
}

RowEncoder make_encoder(const AlpacaFormat& format, const EncoderContext& context) {
  const std::string with_input =
      "Below is an instruction that describes a task, paired with an input that provides further context. "
      "Write a response that appropriately completes the request.";
  const std::string without =
      "Below is an instruction that describes a task. Write a response that appropriately completes the request.";
  InstructionFormat alpaca{
      .field_system = "",
      .format = with_input + "\n\n### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n",
      .no_input_format = without + "\n\n### Instruction:\n{instruction}\n\n### Response:\n"};
  if (format.in_phi_turns) {  // The input stands outside the user's turn, as Axolotl puts it.
    alpaca.format = "<|system|>\n" + with_input + "<|end|>\n<|user|>\n{instruction}<|end|>{input}<|assistant|>";
    alpaca.no_input_format = "<|system|>\n" + without + "<|end|>\n<|user|>\n{instruction}<|end|>\n<|assistant|>\n";
  }
  return [encode = InstructionEncoder(alpaca, context, true)](const JsonField& row) {
    if (row["output"].is_missing()) row["output"].reject("is missing; add it, or name its column in a `type` mapping");
    EncodedRow result = encode(row);
    warn_of_discarded(row, "system", result);
    warn_of_discarded(row, "history", result);
    return result;
  };
}

RowEncoder make_encoder(const CompletionFormat& format, const EncoderContext& context) {
  return [field = format.field, context, eos = eos_id(context)](const JsonField& row) {
    if (row[field].is_missing())
      row[field].reject("is missing; set the data set's `field` to the column that holds the text");
    const std::string text = row[field].string_or("");
    if (text.empty()) return EncodedRow{.samples = {SampleTokens{}}};
    std::vector<int32_t> ids = context.files.encode_start(text).ids;
    end_with(ids, eos);

    EncodedRow result;
    std::span<const int32_t> rest = ids;
    do {
      const std::span piece = rest.first(std::min(rest.size(), static_cast<size_t>(context.options.sequence_len)));
      result.samples.push_back({.input_ids = {piece.begin(), piece.end()}, .labels = {piece.begin(), piece.end()}});
      rest = rest.subspan(piece.size());
    } while (rest.size() > 1);
    if (!rest.empty())
      result.warnings.emplace_back(
          "the text fills its last piece, so its EOS is left out: alone, it cannot be trained");
    return result;
  };
}

}  // namespace burnish
