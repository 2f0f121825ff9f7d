#include "data/cache_key.h"

#include <algorithm>
#include <type_traits>

#include "core/error.h"
#include "platform/hash.h"
#include "platform/system.h"

namespace burnish {
namespace {

const std::string& program_hash() {
  static const std::string hash = hash_of(MappedFile(own_code_file()).text());
  return hash;
}

/// Each struct is taken apart by a structured binding, so a new member does not compile until it is listed here.
class Key {
 public:
  explicit Key(bool prints_date = false) : prints_date_(prints_date) {}

  template <typename... Values>
  void add_all(const Values&... values) {
    (add(values), ...);
  }

  void add_template(std::string_view text) {
    add(text);
    prints_date_ = prints_date_ || text.find("strftime_now") != std::string_view::npos;
  }

  /// After the templates.
  void add(const DataOptions& options) {
    const auto& [sequence_len, min_sample_len, excess_length_strategy, train_on_inputs, eot_tokens, template_kwargs,
                 template_time, vocabulary_size, threads, deduplicate, stretched_len, memory_limit, reads_as_format_1,
                 images, allow_image_urls, sight] = options;
    add_all(sequence_len, min_sample_len, excess_length_strategy, train_on_inputs, eot_tokens,
            Json(template_kwargs).dump(), prints_date_ ? template_time : std::nullopt, vocabulary_size, stretched_len,
            reads_as_format_1, allow_image_urls, sight != nullptr);
    // The model's own settings for images are checked against those of the cached samples, if they have any.
    const auto& [processor_kwargs, size, keeps_shape, resampling] = images;
    add_all(processor_kwargs, size.value_or(ImageSize()).height, size.value_or(ImageSize()).width, keeps_shape,
            resampling);
  }

  void add(const RowFormat& format) {
    add(format.index());
    std::visit([this](const auto& typed) { add_format(typed); }, format);
  }

  std::string digest() const { return hasher_.digest(); }
  bool prints_date() const { return prints_date_; }

 private:
  void add_format(const ChatFormat& format) {
    const auto& [chat_template, messages, tools, system, thinking, thinking_key, training, mappings, roles,
                 trained_roles, on_eos, on_eot, drops_system, splits_thinking, training_detail, prompt, images] =
        format;
    add_all(chat_template, messages, tools, system, thinking, thinking_key, training, mappings, roles, trained_roles,
            on_eos, on_eot, drops_system, splits_thinking, training_detail, prompt, images);
  }

  void add_format(const ColumnsFormat& format) {
    const auto& [system, user, assistant, chat] = format;
    add_all(system, user, assistant);
    add_format(chat);
  }

  void add_format(const InstructionFormat& format) {
    const auto& [instruction, input, output, system, system_prompt, system_format, with_input, without_input] = format;
    add_all(instruction, input, output, system, system_prompt, system_format, with_input, without_input);
  }

  void add_format(const PromptCompletionFormat& format) {
    const auto& [prompt, completion] = format;
    add_all(prompt, completion);
  }

  void add_format(const AlpacaFormat& format) {
    const auto& [in_phi_turns] = format;
    add(in_phi_turns);
  }

  void add_format(const CompletionFormat& format) {
    const auto& [field] = format;
    add(field);
  }

  void add_format(const AnswerColumns& columns) {
    const auto& [is_paired, chosen, rejected, completion, label] = columns;
    add_all(is_paired, chosen, rejected, completion, label);
  }

  void add_format(const ChatPreferenceFormat& format) {
    const auto& [answers, chat, has_whole_chats] = format;
    add_format(answers);
    add_format(chat);
    add(has_whole_chats);
  }

  void add_format(const TextPreferenceFormat& format) {
    const auto& [answers, prompt, system, system_format, prompt_format, chosen, rejected, completion] = format;
    add_format(answers);
    add_all(prompt, system, system_format, prompt_format, chosen, rejected, completion);
  }

  void add_format(const AnyPreferenceFormat& format) {
    const auto& [answers] = format;
    add_format(answers);
  }

  template <typename Format>
    requires std::is_empty_v<Format>
  void add_format(const Format& /*format*/) {}

  void add(const TemplateSource& source) {
    const auto& [name, text, is_fallback] = source;
    add_template(text);
    add(is_fallback);
  }

  void add(const Bytes& bytes) {
    add(bytes.view().size());
    bytes.scan([this](std::string_view piece) { hasher_.add(piece); });
  }

  void add(std::string_view bytes) {
    add(bytes.size());
    hasher_.add(bytes);
  }

  template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void add(Number number) {
    hasher_.add(fmt::format("{};", static_cast<int64_t>(number)));
  }

  template <typename T>
  void add(const std::optional<T>& value) {
    add(value.has_value());
    if (value) add(*value);
  }

  template <typename T>
  void add(const std::vector<T>& values) {
    add(values.size());
    for (const T& value : values) add(value);
  }

  template <typename First, typename Second>
  void add(const std::pair<First, Second>& pair) {
    add_all(pair.first, pair.second);
  }

  Hasher hasher_;
  bool prints_date_ = false;
};

}  // namespace

TokenizerKey::TokenizerKey(const TokenizerFiles& tokenizer) {
  Key key;
  key.add_all(program_hash());
  for (const TokenizerFile& file : tokenizer.output_files()) key.add_all(file.name, file.content);
  for (const bool with_tools : {false, true}) {
    if (const TemplateSource* source = tokenizer.chat_template(with_tools)) key.add_template(source->text);
  }
  digest = key.digest();
  prints_date = key.prints_date();
}

std::string cache_key(const DataPart& part, const DatasetOptions& dataset, const DataOptions& options,
                      const TokenizerKey& tokenizer) {
  Key key(tokenizer.prints_date);
  key.add_all(tokenizer.digest, part.split.text, dataset.shards, dataset.shards_idx, dataset.may_drop,
              part.files.size());
  for (const DataFile& file : part.files)
    key.add_all(file.kind, file.is_kind_given, file.encoding, file.sheet, file.content());
  key.add_all(dataset.format, options);
  return key.digest();
}

}  // namespace burnish
