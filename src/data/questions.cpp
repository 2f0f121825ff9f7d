// The prompt is what precedes the last answer in the row's sample. That answer is first replaced by a stand-in, so a
// row gets the same prompt whether it has an answer or not.
#include "data/questions.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "data/chat_renderer.h"
#include "data/columnar/columnar.h"
#include "data/columns.h"
#include "data/files/letter_case.h"
#include "data/format_string.h"
#include "data/labelling.h"
#include "data/source.h"
#include "text/tool_spelling.h"

namespace burnish {
namespace {

constexpr std::string_view kStandIn = "x";

Json stand_in_message() { return Json::Object{{"role", "assistant"}, {"content", kStandIn}}; }

/// The last run of trained tokens. If there is none, it is empty and lies at the end.
std::pair<size_t, size_t> last_answer_in(const SampleTokens& sample) {
  size_t end = sample.labels.size();
  while (end > 0 && sample.labels[end - 1] == kMaskedLabel) --end;
  if (end == 0) return {sample.labels.size(), sample.labels.size()};
  size_t first = end;
  while (first > 0 && sample.labels[first - 1] != kMaskedLabel) --first;
  return {first, end};
}

Question question_of(const SampleTokens& asked, const SampleTokens& answered, const Tokenizer& tokenizer) {
  const std::span prompt = std::span(asked.input_ids).first(last_answer_in(asked).first);
  Question question{.prompt = {prompt.begin(), prompt.end()}, .images = asked.images};
  const auto [first, end] = last_answer_in(answered);
  const auto common = static_cast<size_t>(std::ranges::mismatch(prompt, answered.input_ids).in1 - prompt.begin());
  if (first == end || end <= common) return question;
  const std::span reference = std::span(answered.input_ids).first(end).subspan(common);
  question.reference = {reference.begin(), reference.end()};
  if (common == prompt.size()) return question;

  // A token spans the joint.
  const std::string text = tokenizer.decode(reference);
  const std::string rest_of_prompt = tokenizer.decode(prompt.subspan(common));
  if (text.starts_with(rest_of_prompt)) question.reference = tokenizer.encode(text.substr(rest_of_prompt.size())).ids;
  return question;
}

bool has_column(const JsonField& row, std::string_view name) {
  return std::ranges::any_of(row.members(), [&](const auto& column) {
    const std::string folded = folded_name(column.first);
    return folded == folded_name(name) || folded == folded_name(name.substr(0, name.find('.')));
  });
}

/// For a format whose answer comes from columns. `stand_ins` gives a value for each of those of a row.
QuestionEncoder by_columns(const auto& format, const EncoderContext& context,
                           std::function<Json::Object(const JsonField&)> stand_ins) {
  return [encode = make_encoder(format, context), context, stand_ins = std::move(stand_ins)](const JsonField& row) {
    Json asked = row.json();
    bool has_answer = true;
    for (const auto& [name, value] : stand_ins(row)) {
      has_answer = has_answer && has_column(row, name);
      asked.set(name, value);
    }
    const EncodedRow encoded = encode(row.holding(asked));
    Question question = question_of(encoded.samples.at(0), has_answer ? encode(row).samples.at(0) : SampleTokens{},
                                    context.files.tokenizer());
    question.kind = encoded.prompt;
    return question;
  };
}

QuestionEncoder asker_of(const ChatFormat& format, const EncoderContext& context) {
  return [format, context, renderer = std::make_shared<ChatRenderer>(format, context)](const JsonField& row) {
    const auto ending_with_answer = [&](Conversation conversation) {
      conversation.is_trained.back() = true;
      const RenderedChat chat = renderer->render(conversation);
      SampleTokens sample = label_text(context.files, chat.text, {chat.turns.back().body});
      sample.images = std::move(conversation.images);
      return sample;
    };
    Conversation conversation = read_conversation(row, format, context);
    Json::Array& messages = *conversation.messages.get_if<Json::Array>();
    if (messages.empty()) refuse("the chat has no messages; remove the row");
    SampleTokens answered;
    if (conversation.last_answer() == messages.size() - 1) {
      answered = ending_with_answer(conversation);
      messages.back() = stand_in_message();
    } else {
      messages.push_back(stand_in_message());
      conversation.is_trained.push_back(true);
    }
    Question question = question_of(ending_with_answer(conversation), answered, context.files.tokenizer());
    question.kind.chats = 1;
    question.kind.tool_habits = tool_habits_of(conversation.tools, conversation.messages);
    for (const auto& [name, value] : conversation.variables) question.kind.variables[{name, value.dump()}] = 1;
    return question;
  };
}

QuestionEncoder asker_of(ColumnsFormat format, const EncoderContext& context) {
  format.chat.roles_to_train = {"assistant"};
  format.chat.train_on_eos = TrainOnEnd::None;
  format.chat.train_on_eot.reset();
  const FormatString answer(format.assistant, context.source);
  const FormatString question(format.system + format.user, context.source);
  Json::Object stand_ins;
  for (const std::string& name : answer.names()) {
    if (std::ranges::count(question.names(), folded_name(name), folded_name) == 0)
      stand_ins.emplace_back(name, kStandIn);
  }
  return by_columns(format, context, [stand_ins](const JsonField& /*row*/) { return stand_ins; });
}

QuestionEncoder asker_of(const InstructionFormat& format, const EncoderContext& context) {
  return by_columns(format, context,
                    [name = format.field_output](const JsonField& /*row*/) { return Json::Object{{name, kStandIn}}; });
}

QuestionEncoder asker_of(const AlpacaFormat& format, const EncoderContext& context) {
  return by_columns(format, context, [](const JsonField& row) {
    return Json::Object{
        {row["output"].is_missing() && !row["response"].is_missing() ? "response" : "output", kStandIn}};
  });
}

/// Texts are tokenised as one. In training a last space joins the answer's first word, so here it joins the stand-in.
QuestionEncoder asker_of(const PromptCompletionFormat& format, const EncoderContext& context) {
  return by_columns(format, context, [format](const JsonField& row) {
    const JsonField prompt = row[format.field_prompt];
    const JsonField completion = row[format.field_completion];
    const bool is_chat = prompt.is<Json::Array>() || completion.is<Json::Array>() ||
                         (holds_messages(prompt) && (!completion || holds_messages(completion)));
    if (is_chat) return Json::Object{{format.field_completion, Json::Array(1, stand_in_message())}};
    return Json::Object{{format.field_completion, cell_text_or(prompt).ends_with(' ') ? kStandIn : ""}};
  });
}

/// Plain text has no answer, so it is continued.
QuestionEncoder asker_of(const CompletionFormat& format, const EncoderContext& context) {
  return [field = format.field, context](const JsonField& row) {
    return Question{context.files.encode_start(cell_text(row[field])).ids};
  };
}

QuestionEncoder asker_of(const TokenizedFormat& format, const EncoderContext& context) {
  return [encode = make_encoder(format, context), context](const JsonField& row) {
    const std::vector<SampleTokens> samples = encode(row).samples;
    if (samples.size() > 1) refuse("the row holds {} packed samples; give each a row of its own", samples.size());
    if (last_answer_in(samples[0]).first == 0) return Question{samples[0].input_ids};  // No label marks a prompt.
    return question_of(samples[0], samples[0], context.files.tokenizer());
  };
}

/// A format that cannot be set up, as for want of a template, matters only to the rows that have it.
QuestionEncoder spare_asker_of(const auto& format, const EncoderContext& context) try {
  return asker_of(format, context);
} catch (const InputError&) {
  return [error = std::current_exception()](const JsonField& /*row*/) -> Question { std::rethrow_exception(error); };
}

QuestionEncoder asker_of(const AnyFormat& /*format*/, const EncoderContext& context) {
  std::vector<std::pair<std::string_view, QuestionEncoder>> by_column = {
      {"input_ids", asker_of(TokenizedFormat{}, context)}};
  for (const std::string_view column : kChatColumns)
    by_column.emplace_back(column, spare_asker_of(ChatFormat{.field_messages = std::string(column)}, context));
  by_column.emplace_back("instruction", spare_asker_of(AlpacaFormat{}, context));
  by_column.emplace_back("prompt", spare_asker_of(PromptCompletionFormat{}, context));
  by_column.emplace_back("text", asker_of(CompletionFormat{}, context));
  return [by_column](const JsonField& row) {
    for (const auto& [column, ask] : by_column) {
      if (row[column]) return ask(row);
    }
    refuse("the row's columns ({}) hold no question; name one `messages`, `instruction`, `prompt` or `text`",
           list_columns(row));
  };
}

/// The chosen answer is the reference. Some rows have their prompt only inside their answers, so those stay.
template <typename Format>
  requires requires(Format format) { format.answers; }
QuestionEncoder asker_of(const Format& format, const EncoderContext& context) {
  return [encode = make_encoder(format, context), answers = format.answers, context](const JsonField& row) {
    const bool has_answer = static_cast<bool>(row[answers.first()]);
    Json filled = row.json();
    if (!has_answer) filled.set(answers.first(), kStandIn);
    if (answers.is_paired && !row[answers.field_rejected]) filled.set(answers.field_rejected, "y");
    if (!answers.is_paired && !row[answers.field_label]) filled.set(answers.field_label, true);
    const EncodedRow encoded = encode(row.holding(filled));
    const SampleTokens& sample = encoded.samples.at(0);
    const bool is_reference = has_answer && encoded.kind != EncodedRow::Kind::Rejected;
    return question_of(sample, is_reference ? sample : SampleTokens{}, context.files.tokenizer());
  };
}

/// JSON has no bytes, so an image of a Parquet or Arrow file becomes Base64, which reads as the same image.
void unwrap_images(Json& value) {
  if (const Json* bytes = value.find(kNotUtf8Mark); bytes != nullptr && bytes->get_if<std::string>() != nullptr) {
    value = Json(*bytes);
  } else if (auto* members = value.get_if<Json::Object>()) {
    for (auto& [name, member] : *members) unwrap_images(member);
  } else if (auto* items = value.get_if<Json::Array>()) {
    std::ranges::for_each(*items, unwrap_images);
  }
}

}  // namespace

Json PlacedRow::as_given() const {
  Json given = columns;
  unwrap_images(given);
  for (const auto& [name, value] : numbers) given.set(name, value);
  return given;
}

std::vector<PlacedRow> read_rows(const DatasetOptions& dataset, const HubSettings& hub, const Notify& notify,
                                 const std::function<bool(const RowOrigin&)>& is_wanted) {
  const std::vector<std::string> columns = columns_of(dataset.format);
  std::vector<PlacedRow> rows;
  for (const DataPart& part : find_data(dataset, hub, notify)) {
    const RowSelection selection(part.split, dataset, [&] {
      int64_t total = 0;
      for (const DataFile& file : part.files) total += count_rows(file, columns);
      return total;
    });
    int64_t seen = 0;
    for (const DataFile& file : part.files) {
      RowFile reader(file, columns, notify);
      for (std::optional<RawRow> row; seen < selection.end() && (row = reader.next());) {
        RowOrigin origin{file.name, row->line};
        if (!selection.has(seen++) || (is_wanted && !is_wanted(origin))) continue;
        if (rows.size() == kMostQuestions)
          refuse("{}: there are more than {} rows to answer; split the data", origin.text(), kMostQuestions);
        const bool is_json = row->columns.is_null();
        PlacedRow& placed =
            rows.emplace_back(PlacedRow{columns_of_row(*row, file.name), std::move(origin), {}, file.path});
        if (is_json) placed.numbers = decimals_of_row(*row, placed.columns, file.name);
      }
    }
  }
  return rows;
}

QuestionEncoder make_question_encoder(const RowFormat& format, const EncoderContext& context) {
  EncoderContext asking = context;
  asking.is_for_questions = true;
  return std::visit([&](const auto& typed) { return asker_of(typed, asking); }, format);
}

}  // namespace burnish
