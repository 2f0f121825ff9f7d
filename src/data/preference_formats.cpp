// Preference data that is text, and preference data without a `type`.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/format_string.h"
#include "data/losses.h"
#include "data/preference_answers.h"
#include "data/preference_rows.h"
#include "text/trimming.h"

namespace burnish {
namespace {

/// A token that spans the end of the prompt is trained on one side, and may be two tokens on the other. Both sides must
/// be scored from the same one, or their log-probabilities cover different stretches of the text. Returns
/// whether that took a change.
bool start_together(SampleTokens& one, SampleTokens& other) {
  auto start = std::ranges::mismatch(one.input_ids, other.input_ids).in1 - one.input_ids.begin();
  for (const SampleTokens* side : {&one, &other}) {
    const auto first = std::ranges::find_if(side->labels, [](int32_t label) { return label != kMaskedLabel; });
    if (first == side->labels.end()) return false;
    start = std::min(start, first - side->labels.begin());
  }
  start = std::max<ptrdiff_t>(start, 1);
  const bool differed =
      one.view().target_of(start - 1) == kMaskedLabel || other.view().target_of(start - 1) == kMaskedLabel;
  for (SampleTokens* side : {&one, &other})
    std::copy(side->input_ids.begin() + start, side->input_ids.end(), side->labels.begin() + start);
  return differed;
}

/// For two texts that each begin with the prompt. As in TRL, it is what they share, less a last space.
Json with_shared_prompt(const JsonField& row, const AnswerColumns& answers) {
  const std::string chosen = answer_in(row, answers.field_chosen).string();
  const std::string rejected = answer_in(row, answers.field_rejected).string();
  size_t length = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  while (length > 0 && (chosen[length] & 0xc0) == 0x80) --length;  // Inside a character.
  if (length > 0 && chosen[length - 1] == ' ') --length;
  if (length == 0)
    row["prompt"].reject(
        "is missing, and the two answers do not begin alike; add it, or name its column as `field_prompt` in a `type` "
        "mapping");
  Json split = row.json();
  split.set("prompt", chosen.substr(0, length));
  split.set(answers.field_chosen, chosen.substr(length));
  split.set(answers.field_rejected, rejected.substr(length));
  return split;
}

class TextPreferenceEncoder {
 public:
  TextPreferenceEncoder(const TextPreferenceFormat& format, const EncoderContext& context)
      : format_(format),
        context_(context),
        system_(format.system_format, std::vector<std::string_view>{"system"}, context.source),
        prompt_(parse(format.prompt_format, "prompt", {"prompt", "system"})),
        first_(format.answers.is_paired ? parse(format.chosen_format, "chosen", {"chosen"})
                                        : parse(format.completion_format, "completion", {"completion"})),
        rejected_(parse(format.rejected_format, "rejected", {"rejected"})) {}

  EncodedRow operator()(const JsonField& row) const {
    const AnswerColumns& answers = format_.answers;
    const std::string system = cell_text_or(row[format_.field_system]);
    const std::string asked = question_column(row);
    const std::string question = asked.empty() ? content_of(answer_in(row, answers.first()), 0) : cell_text(row[asked]);
    const std::string prompt = (system.empty() ? "" : system_.fill({system})) + prompt_.fill({question, system});
    EncodedRow result = encode_answers(row, answers, [&](bool is_rejected) {
      const std::string name = answer_column(row, is_rejected ? answers.field_rejected : answers.first());
      const JsonField column = answer_in(row, name);
      if (is_chat(column) && messages_in(column).size() > 2) {
        refuse_loss(context_, name, fmt::format("this `type` reads only the first two messages of `{}`", name),
                    "set `type: chat_template.argilla_chat`, which reads them all");
      }
      const std::string answer = is_chat(column) ? content_of(column, 1) : cell_text(column);
      EncodedRow side = encode_completion(prompt, (is_rejected ? rejected_ : first_).fill({answer}), context_);
      side.read_columns = {name, asked, format_.field_system};
      return side;
    });
    result.prompt.with_system = !system.empty();
    if (answers.is_paired) result.prompt.revised = start_together(result.samples[0], result.samples[1]);
    if (!trimmed(system).empty() && !system_.uses(0) && !prompt_.uses(1)) {
      refuse_loss(context_, format_.field_system, "the system text is discarded",
                  "set `type: chat_template.default` with the prompt's column as `field_messages`, or put {system} in "
                  "the `prompt_format` of a `type` mapping");
    }
    if (format_.field_system != "system" && row[format_.field_system].is_missing())
      result.idle_settings.push_back(fmt::format("`field_system: {}`", format_.field_system));
    return result;
  }

 private:
  /// The text must use `key`, the first of `names`. As in Axolotl, an empty one stands for that alone.
  FormatString parse(const std::string& text, std::string_view key,
                     std::initializer_list<std::string_view> names) const {
    const std::string where = fmt::format("{}: `{}_format`", context_.source, key);
    FormatString parsed(text.empty() ? fmt::format("{{{}}}", key) : text, names, where);
    if (!parsed.uses(0)) refuse("{} lacks {{{}}}; add it", where, key);
    return parsed;
  }

  /// Argilla's data has `chosen_response` for `chosen`.
  static std::string answer_column(const JsonField& row, const std::string& name) {
    return row[name].is_missing() && row[name + "_response"] ? name + "_response" : name;
  }

  static std::string content_of(const JsonField& column, size_t index) {
    const Json messages = messages_in(column);
    const std::vector<JsonField> items = column.holding(messages).items();
    if (items.size() < 2) column.reject("must hold a question and its answer, but has one message");
    return items[index]["content"].string();
  }

  /// Empty if the question is the first message of the answer.
  std::string question_column(const JsonField& row) const {
    if (format_.field_prompt.empty()) return "";
    for (const std::string& column : format_.field_prompt) {
      if (!row[column].is_missing()) return column;
    }
    row[format_.field_prompt.front()].reject(
        "is missing; add it, or name its column as `field_prompt` in a `type` mapping");
  }

  TextPreferenceFormat format_;
  EncoderContext context_;
  FormatString system_;
  FormatString prompt_;
  FormatString first_;
  FormatString rejected_;
};

}  // namespace

RowEncoder make_encoder(const TextPreferenceFormat& format, const EncoderContext& context) {
  return TextPreferenceEncoder(format, context);
}

RowEncoder make_encoder(const AnyPreferenceFormat& format, const EncoderContext& context) {
  ChatPreferenceFormat prompted;
  prompted.answers = format.answers;
  ChatPreferenceFormat whole = prompted;
  prompted.chat.field_messages = "prompt";
  whole.has_whole_chats = true;
  TextPreferenceFormat texts;
  texts.answers = format.answers;
  const auto encode = [answers = format.answers, encode_texts = make_spare_encoder(texts, context),
                       encode_prompted = make_spare_encoder(prompted, context),
                       encode_whole = make_spare_encoder(whole, context)](const JsonField& row) {
    const JsonField answer = row[answers.first()];
    if (is_chat(row["prompt"]) || answer.is<Json::Object>()) return encode_prompted(row);
    if (!is_chat(answer)) {
      const auto is_known = [&](const auto& column) {
        return column.first == answers.field_chosen || column.first == answers.field_rejected ||
               is_metadata(column.first);
      };
      if (!answers.is_paired || !std::ranges::all_of(row.members(), is_known))
        return encode_texts(row);  // Another column may be the prompt.
      const Json split = with_shared_prompt(row, answers);
      return encode_texts(row.holding(split));
    }
    return row["prompt"] && (messages_in(answer).size() == 1 || !starts_a_chat(messages_in(answer), {}))
               ? encode_prompted(row)
               : encode_whole(row);
  };
  return [encode, is_paired = format.answers.is_paired](const JsonField& row) {
    PreferenceRow usual = with_usual_columns(row, is_paired);
    EncodedRow result = encode(row.holding(usual.columns));
    std::ranges::move(usual.sources, std::back_inserter(result.read_columns));
    return result;
  };
}

}  // namespace burnish
