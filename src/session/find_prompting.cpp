#include "session/find_prompting.h"

#include <algorithm>
#include <map>
#include <vector>

#include "core/error.h"
#include "data/row_encoder.h"
#include "io/notices.h"
#include "results/prompting/format_template.h"

namespace burnish {
namespace {

constexpr std::string_view kMarker = "Qz1x";

/// What a few hundred samples, spread over the data, show of how prompts and answers end.
class SampleSurvey {
 public:
  SampleSurvey(std::span<const Sample> samples, const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
    for (const Sample& sample : samples) {
      if (sample.chosen_length() > 0) samples_.push_back(sample.chosen());
    }
  }

  /// Whether most prompts kept a last space as a token of its own, as before a digit.
  bool prompts_end_in_space() const {
    return holds_for_most([&](const Sample& sample) {
      const auto answer = std::ranges::find_if(sample.labels, [](int32_t label) { return label != kMaskedLabel; });
      return tokenizer_.decode(sample.input_ids.first(answer - sample.labels.begin())).ends_with(' ');
    });
  }

  bool most_contain(std::string_view text) const {
    return holds_for_most(
        [&](const Sample& sample) { return tokenizer_.decode(sample.input_ids).find(text) != std::string::npos; });
  }

  /// The special tokens that are one of the last two trained in a quarter of the samples.
  std::vector<int32_t> last_targets() const {
    std::map<int32_t, size_t> counts;
    for (const Sample& sample : samples_) {
      const auto end = std::ranges::find_if(sample.labels.rbegin(), sample.labels.rend(),
                                            [](int32_t label) { return label != kMaskedLabel; });
      const auto special = std::find_if(end, end + std::min<ptrdiff_t>(2, sample.labels.rend() - end),
                                        [&](int32_t id) { return id >= 0 && tokenizer_.is_special(id); });
      if (special != sample.labels.rend() && special - end < 2 && (special == end || is_blank(*end)))
        ++counts[*special];
    }
    std::vector<int32_t> targets;
    for (const auto& [id, count] : counts) {
      if (4 * count >= samples_.size()) targets.push_back(id);
    }
    return targets;
  }

 private:
  template <typename Test>
  bool holds_for_most(Test test) const {
    return 2 * std::ranges::count_if(samples_, test) > std::ssize(samples_);
  }

  bool is_blank(int32_t id) const { return tokenizer_.decode({&id, 1}).find_first_not_of(" \n") == std::string::npos; }

  const Tokenizer& tokenizer_;
  std::vector<Sample> samples_;
};

/// The rows' own `chat_template_kwargs` that are to be the template's defaults, since what it does without them was
/// hardly trained or not at all. Any other variable belongs to the request, as it did to the row.
Json::Object usual_variables(const PromptCounts& counts) {
  struct Variable {
    std::string_view commonest;
    int64_t its_rows = 0;
    int64_t all_rows = 0;
  };
  std::map<std::string_view, Variable> variables;
  for (const auto& [setting, rows] : counts.variables) {
    Variable& variable = variables[setting.first];
    variable.all_rows += rows;
    if (rows > variable.its_rows) variable = {setting.second, rows, variable.all_rows};
  }
  Json::Object usual;
  for (const auto& [name, variable] : variables) {
    const auto& [commonest, its_rows, all_rows] = variable;
    const bool is_flag = commonest == "true" || commonest == "false";  // If rows have both, one is the template's own.
    const bool is_always_set = all_rows == counts.chats && !is_flag && 4 * its_rows >= counts.chats;
    if (10 * its_rows >= 9 * counts.chats || is_always_set) usual.emplace_back(name, parse_json(commonest, "a row"));
  }
  return usual;
}

/// One way of prompting, and how many rows had it.
struct Way {
  std::optional<TemplateSource> own;  ///< Nothing for the tokenizer's templates.
  bool is_made = false;
  int64_t rows = 0;
  PromptCounts chats{};  ///< Of those rows, the ones that went through the template.
};

class Ways {
 public:
  Ways(const RunConfig& config, const TokenizerFiles& files, const SampleSurvey& survey,
       bool is_trained_already = false)
      : config_(config), files_(files), survey_(survey), is_trained_already_(is_trained_already) {}

  void count(const DatasetOptions& dataset, const PromptCounts& counts) {
    const ChatFormat* chat = dataset.chat();
    add({.own = chat != nullptr && files_.yields_to(chat->chat_template) ? chat->chat_template : std::nullopt,
         .rows = counts.chats,
         .chats = counts});
    if (counts.instructions > 0) {
      const auto* own = std::get_if<InstructionFormat>(&dataset.format);
      const auto* alpaca = std::get_if<AlpacaFormat>(&dataset.format);
      const InstructionFormat format =
          own != nullptr ? *own : instruction_format(alpaca != nullptr ? *alpaca : AlpacaFormat());
      add_made(dataset,
               template_of(format,
                           own == nullptr ? InstructionRoles::SystemIsInstruction : roles_of(dataset, format, counts)),
               counts.instructions, counts.with_input + counts.with_system > 0);
    }
    if (counts.texts > 0) {
      const auto* own = std::get_if<TextPreferenceFormat>(&dataset.format);
      add_made(dataset, template_of(own != nullptr ? *own : TextPreferenceFormat(), !survey_.prompts_end_in_space()),
               counts.texts, counts.with_system > 0);
    }
  }

  Prompting most_usual(const Notify& notify) const {
    const Way way = ways_.empty() ? Way() : *std::ranges::max_element(ways_, {}, &Way::rows);
    if (ways_.size() > 1) {
      notify(fmt::format("the data is prompted in {} ways, and a model has one template: it gets {}", ways_.size(),
                         way.own ? way.own->name : "the tokenizer's"));
    }
    Prompting prompting(config_, files_, way.own ? ChatTemplates{{kDefaultTemplate, *way.own}} : files_.templates(),
                        way.is_made, survey_.last_targets(), usual_variables(way.chats));
    prompting.set_tool_habits(way.chats.tool_habits);
    return prompting;
  }

 private:
  InstructionRoles roles_of(const DatasetOptions& dataset, const InstructionFormat& format,
                            const PromptCounts& counts) const {
    if (counts.with_input == 0) return InstructionRoles::Plain;
    if (counts.with_system == 0) return InstructionRoles::SystemIsInstruction;
    if (counts.with_input == counts.instructions || formats_have_same_ends(format))
      return InstructionRoles::UserHasBoth;
    if (!is_trained_already_) {
      refuse(
          "{}: rows have a system text, and only some an input, so a chat could not say which of `format` and "
          "`no_input_format` it wants; give the two the same text before and after their fields, or use `type: "
          "columns`",
          dataset.source);
    }
    return 2 * counts.with_input > counts.instructions ? InstructionRoles::UserHasBoth : InstructionRoles::Plain;
  }

  void add(Way way) {
    if (way.rows == 0) return;
    const TemplateSource* theirs = files_.chat_template();
    if (way.own && !way.is_made && theirs != nullptr && way.own->text == theirs->text) way.own.reset();
    const auto text_of = [](const Way& one) { return one.own ? one.own->text : ""; };
    const auto same = std::ranges::find(ways_, text_of(way), text_of);
    if (same == ways_.end()) return ways_.push_back(std::move(way));
    same->rows += way.rows;
    same->chats += way.chats;
  }

  void add_made(const DatasetOptions& dataset, std::string text, int64_t rows, bool uses_system) {
    TemplateSource made{.name = "the format of " + dataset.source, .text = std::move(text)};
    const TemplateSource* theirs = files_.chat_template();
    if (theirs != nullptr && !theirs->text.ends_with(made.text) && writes_as_tokenizers(made, uses_system))
      return add({.rows = rows});
    add({.own = std::move(made), .is_made = true, .rows = rows});
  }

  /// The prompt for kMarker. Empty if the template rejects that.
  std::string prompt_of(const ChatTemplates& templates, bool with_system) const {
    Json::Array messages = {chat_message("user", kMarker)};
    if (with_system) messages.insert(messages.begin(), chat_message("system", "Be brief."));
    try {
      return Prompting(config_, files_, templates).render(messages, true).text;
    } catch (const InputError&) {
      return "";
    }
  }

  /// Whether the format writes the prompts of the tokenizer's template, or leaves prompts alone that came written so.
  bool writes_as_tokenizers(const TemplateSource& made, bool with_system) const {
    const std::string theirs = prompt_of(files_.templates(), with_system);
    const size_t marker = theirs.rfind(kMarker);
    if (marker == std::string::npos) return false;
    const std::string ours = prompt_of({{kDefaultTemplate, made}}, with_system);
    if (ours == theirs) return true;
    const std::string tail = theirs.substr(marker + kMarker.size());
    const size_t last = tail.find_last_not_of(" \n");
    return ours.ends_with(kMarker) && last != std::string::npos && survey_.most_contain(tail.substr(0, last + 1));
  }

  const RunConfig& config_;
  const TokenizerFiles& files_;
  const SampleSurvey& survey_;
  bool is_trained_already_;  ///< By an earlier release, so it is too late to refuse the data.
  std::vector<Way> ways_;
};

/// What a data set's `type` says of its rows. Nothing if only they can tell.
std::optional<PromptCounts> counts_by_type(const DatasetOptions& dataset) {
  const RowFormat& format = dataset.format;
  if (dataset.chat() != nullptr) return PromptCounts{.chats = 1};
  if (std::holds_alternative<AlpacaFormat>(format) || std::holds_alternative<InstructionFormat>(format))
    return PromptCounts{.instructions = 1};
  if (std::holds_alternative<TextPreferenceFormat>(format)) return PromptCounts{.texts = 1};
  if (std::holds_alternative<CompletionFormat>(format) || std::holds_alternative<TokenizedFormat>(format))
    return PromptCounts{};
  return std::nullopt;
}

}  // namespace

Prompting prompting_of_run(const RunConfig& config, const TokenizerFiles& files, const RunData& data,
                           const Notify& notify) {
  const int64_t count = std::min(data.samples.size(), kSurveyedSamples);
  std::vector<Sample> spread(count);
  for (int64_t i = 0; i < count; ++i) spread[i] = data.samples[i * data.samples.size() / count];
  const SampleSurvey survey(spread, files.tokenizer());
  Ways ways(config, files, survey, data.reads_as_format_1);
  for (size_t i = 0; i < data.prompts.size(); ++i) ways.count(config.datasets.at(i), data.prompts[i]);
  return ways.most_usual(notify);
}

Prompting prompting_of_rows(const RunConfig& config, const TokenizerFiles& files, const DatasetOptions& dataset,
                            const PromptCounts& counts, std::span<const Sample> samples, const Notify& notify) {
  const SampleSurvey survey(samples, files.tokenizer());
  Ways ways(config, files, survey);
  ways.count(dataset, counts);
  return ways.most_usual(notify);
}

Prompting prompting_of_model(const RunConfig& config, ModelSource& source, bool is_command, Observer& observer) {
  const TokenizerFiles& files = source.tokenizer();
  const std::optional<ResultRecord>& record = source.record();
  const std::optional<TemplateSource>& wanted = config.tokenizer.chat_template;
  if (is_command && (config.is_overridden("chat_template") || config.is_overridden("chat_template_jinja"))) {
    if (wanted || !record || record->replaced_template.empty()) return {config, files, files.templates()};
    return {config, files, {{kDefaultTemplate, {.name = "the tokenizer's", .text = record->replaced_template}}}};
  }
  if (record && record->has_prompting) {
    if (!wanted || wanted->is_fallback) return {config, files, files.templates(), record->is_single_turn};
    if (wanted->text != record->replaced_template) return {config, files, files.templates()};
    // The config has the template that it had in training, which prompted otherwise all the same.
    return {config, files, TokenizerFiles(files.folder()).templates(), record->is_single_turn};
  }
  // The data of a preference run says nothing of the adapter that it starts from.
  const bool is_start = config.preference.is_on() && !config.lora_model_dir.empty() &&
                        !config.is_overridden("lora_model_dir") && config.lora_model_dir != config.output_dir;
  if (is_start) return {config, files, files.templates()};

  const Notify notify = notices_to(observer);
  const auto is_open = [](const DatasetOptions& dataset) {
    return !counts_by_type(dataset) || std::holds_alternative<InstructionFormat>(dataset.format);
  };
  if (is_command && std::ranges::any_of(config.datasets, is_open)) {
    try {
      RunConfig as_trained = config;
      as_trained.test_datasets.clear();
      return prompting_of_run(
          config, files, load_run_data(as_trained, files, source.read_model(), observer, {.reads_as_format_1 = true}),
          notify);
    } catch (const InputError& error) {
      // Another trainer's weights may have nothing to do with this data.
      if (record) {
        refuse({.suggestions = {{"chat_template", "tokenizer_default"}}},
               "{}: does not say how it was prompted, and its data cannot be read ({}); restore the data, or name a "
               "template, as in",
               source.description(), error.what());
      }
    }
  }
  RunData types;
  for (const DatasetOptions& dataset : config.datasets)
    types.prompts.push_back(counts_by_type(dataset).value_or(PromptCounts()));
  return prompting_of_run(config, files, types, notify);
}

}  // namespace burnish
