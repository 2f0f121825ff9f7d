// The formats that need no chat template: `completion`, `alpaca`, `prompt_completion` and the user's own mapping.
#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/format_string.h"
#include "data/labelling.h"
#include "data/losses.h"
#include "text/trimming.h"

namespace burnish {
namespace {

/// The text a few times over, and at worst an id and a label for each byte.
constexpr int64_t kMemoryPerTextByte = 15;

int32_t eos_id(const EncoderContext& context) {
  const std::optional<int32_t> id = context.files.special_id("eos_token");
  if (!id)
    refuse("{}: the tokenizer names no token to end a sample with; set `special_tokens.eos_token`", context.source);
  return *id;
}

void end_with(std::vector<int32_t>& ids, int32_t eos) {
  if (!ids.empty() && ids.back() != eos) ids.push_back(eos);
}

/// For a row with no input: names the first column of text that could be one.
void warn_of_unread_text(const JsonField& row, const EncoderContext& context, EncodedRow& result) {
  constexpr size_t kLongestName = 40;
  for (const auto& [name, cell] : *row.json().get_if<Json::Object>()) {
    if (cell.get_if<std::string>() == nullptr || is_blank_cell(cell) || name == "text" || is_metadata(name)) continue;
    if (std::ranges::count(result.read_columns, name) > 0 || context.may_drop(name)) continue;
    result.warnings.push_back(fmt::format("`{}` is not read; if it belongs in the prompt, use `type: columns`",
                                          name.substr(0, kLongestName)));
    return;
  }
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
  InstructionEncoder(const InstructionFormat& format, const EncoderContext& context)
      : format_(format),
        context_(context),
        system_(format.system_format, kSystemName, context.source + ": `system_format`"),
        with_input_(format.format, kPromptNames, context.source + ": `format`"),
        without_input_(format.no_input_format, std::span(kPromptNames).first(1),
                       context.source + ": `no_input_format`"),
        eos_(eos_id(context)) {}

  EncodedRow operator()(const JsonField& row) const {
    EncodedRow result = encode(row, format_.field_input, format_.field_output);
    const auto check_column = [&](std::string_view usual, const std::string& column) {
      if (column.empty() || (column == usual && usual != "output") || !row[column].is_missing()) return;
      result.idle_settings.push_back(fmt::format("`field_{}: {}`", usual, column));
    };
    check_column("input", format_.field_input);
    check_column("output", format_.field_output);
    check_column("system", format_.field_system);
    return result;
  }

  EncodedRow encode(const JsonField& row, const std::string& input_column, const std::string& output_column) const {
    const std::string instruction = cell_text(row[format_.field_instruction]);
    const std::string input = cell_text_or(row[input_column]);
    const std::string output = cell_text_or(row[output_column]);
    const std::string system = format_.field_system.empty()
                                   ? format_.system_prompt
                                   : cell_text_or(row[format_.field_system], format_.system_prompt);
    context_.check_memory(instruction.size() + input.size() + output.size(), kMemoryPerTextByte);
    const FormatString& format = input.empty() ? without_input_ : with_input_;
    EncodedRow result{.prompt = {.instructions = 1,
                                 .with_input = !input.empty(),
                                 .with_system = system != format_.system_prompt,
                                 .revised = input_column != format_.field_input},
                      .read_columns = {format_.field_instruction, input_column, output_column, format_.field_system},
                      .text = (system.empty() ? "" : system_.fill({system})) + format.fill({instruction, input})};
    const auto check_place = [&](const std::string& column, std::string_view cell, std::string_view key,
                                 std::string_view field) {
      if (std::string_view prompt = result.text; skip_past(prompt, trimmed(cell))) return;
      refuse_loss(context_, column,
                  fmt::format("`{}` lacks {{{}}}, so the column `{}` is discarded", key, field, column),
                  "add it there");
    };
    if (!format.uses(0))
      check_place(format_.field_instruction, instruction, input.empty() ? "no_input_format" : "format", "instruction");
    if (!format.uses(1)) check_place(input_column, input, "format", "input");
    if (!system_.uses(0) && system != format_.system_prompt)
      check_place(format_.field_system, system, "system_format", "system");
    warn_of_default_format(format_, !input.empty(), result);

    SampleTokens& sample = result.samples.emplace_back(label_text(context_.files, result.text));
    if (context_.options.train_on_inputs) sample.labels = sample.input_ids;
    add_answer(output, sample);
    result.text += output;
    return result;
  }

 private:
  void add_answer(std::string_view text, SampleTokens& sample) const {
    std::vector<int32_t>& ids = sample.input_ids;
    const size_t first = ids.size();
    ids.reserve(first + text.size() + 1);  // Growing would hold two copies of a long answer.
    context_.files.tokenizer().encode(
        text, [&](const Encoding& tokens) { ids.insert(ids.end(), tokens.ids.begin(), tokens.ids.end()); });
    const auto answer = [&] { return ids.begin() + static_cast<ptrdiff_t>(first); };
    if (ids.size() > first && ids[first] != eos_ && ids[first] == context_.files.special_id("bos_token"))
      ids.erase(answer());
    if (ids.size() > first) end_with(ids, eos_);
    sample.labels.insert(sample.labels.end(), answer(), ids.end());
  }

  InstructionFormat format_;
  EncoderContext context_;
  FormatString system_;
  FormatString with_input_;
  FormatString without_input_;
  int32_t eos_;
};

}  // namespace

EncodedRow encode_completion(const std::string& prompt, const std::string& completion, const EncoderContext& context) {
  context.check_memory(prompt.size() + completion.size(), kMemoryPerTextByte);
  EncodedRow result{.prompt = {.texts = 1}, .text = prompt + completion};
  SampleTokens& sample =
      result.samples.emplace_back(label_text(context.files, result.text, {{prompt.size(), result.text.size()}}));
  if (!completion.empty()) end_with(sample.input_ids, eos_id(context));
  if (sample.labels.size() < sample.input_ids.size()) sample.labels.push_back(sample.input_ids.back());
  if (context.options.train_on_inputs) sample.labels = sample.input_ids;
  return result;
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
    if (prompt.is<Json::Array>() ||
        (holds_messages(completion) && (completion.is<Json::Array>() || holds_messages(prompt)))) {
      Json chat_row = row.json();
      for (const auto& [name, role] :
           {std::pair{format.field_prompt, "user"}, {format.field_completion, "assistant"}}) {
        if (!row[name].is<Json::Array>() && !holds_messages(row[name]))
          chat_row.set(name, Json::Array(1, Json::Object{{"role", role}, {"content", cell_text(row[name])}}));
      }
      return encode_chat(row.holding(chat_row));
    }
    EncodedRow result = encode_completion(cell_text_or(prompt), cell_text_or(completion), context);
    result.read_columns = {format.field_prompt, format.field_completion};
    return result;
  };
}

RowEncoder make_encoder(const InstructionFormat& format, const EncoderContext& context) {
  return InstructionEncoder(format, context);
}

InstructionFormat instruction_format(const AlpacaFormat& format) {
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
  return alpaca;
}

RowEncoder make_encoder(const AlpacaFormat& format, const EncoderContext& context) {
  return [encoder = InstructionEncoder(instruction_format(format), context), context](const JsonField& row) {
    const std::string output = row["output"].is_missing() && !row["response"].is_missing() ? "response" : "output";
    if (row[output].is_missing()) row[output].reject("is missing; add it, or name its column with `type: columns`");
    std::string input = find_column(row, kInputColumns);
    if (input.empty() || context.may_drop(input)) input = "input";
    EncodedRow result = encoder.encode(row, input, output);
    if (row[input].is_missing()) warn_of_unread_text(row, context, result);
    return result;
  };
}

RowEncoder make_encoder(const CompletionFormat& format, const EncoderContext& context) {
  return [field = format.field, context, eos = eos_id(context)](const JsonField& row) {
    if (row[field].is_missing())
      row[field].reject("is missing; set the data set's `field` to the column that holds the text");
    EncodedRow result{.read_columns = {field}, .text = cell_text_or(row[field])};
    context.check_memory(result.text.size(), kMemoryPerTextByte);
    std::vector<int32_t> ids;
    if (!result.text.empty()) ids = label_text(context.files, result.text).input_ids;
    end_with(ids, eos);

    const auto length = static_cast<size_t>(context.options.sequence_len);
    if (ids.size() > length && ids.size() % length == 1) {
      ids.pop_back();
      result.warnings.emplace_back(
          "the text fills its last piece, so its EOS is left out: alone, it cannot be trained");
    }
    for (size_t first = 0; first == 0 || first < ids.size(); first += length) {
      const std::span piece = std::span(ids).subspan(first, std::min(length, ids.size() - first));
      result.samples.push_back({.input_ids = {piece.begin(), piece.end()}});
    }
    ids = std::vector<int32_t>();  // Before the labels, so that a long text is held twice and not three times.
    for (SampleTokens& piece : result.samples) piece.labels = piece.input_ids;
    return result;
  };
}

}  // namespace burnish
