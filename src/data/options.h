// What a run's config says about its data. Members are named after the config's keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "data/files/file_kind.h"
#include "images/options.h"
#include "io/json.h"
#include "text/tokenizer_files.h"

namespace burnish {

class Sight;

/// Which turns' terminators are trained: those of trained turns, all, only that of the last trained turn, or none.
enum class TrainOnEnd : uint8_t { Turn, All, Last, None };

/// `type: chat_template`.
struct ChatFormat {
  std::optional<TemplateSource> chat_template;  ///< Wins over the tokenizer's.
  std::string field_messages = "messages";
  std::string field_tools = "tools";
  std::string field_system = "system";
  std::string field_thinking = "reasoning_content";
  std::string template_thinking_key = "reasoning_content";
  std::string message_field_training;  ///< A message's own true or false, which wins over `roles_to_train`.
  /// {the template's name for a property, the data's}, such as {"role", "from"}.
  std::vector<std::pair<std::string, std::string>> message_property_mappings;
  /// {the template's name for a role, the data's names}. `human` and `gpt` are known without it.
  std::vector<std::pair<std::string, std::vector<std::string>>> roles;
  std::vector<std::string> roles_to_train = {"assistant"};
  TrainOnEnd train_on_eos = TrainOnEnd::Turn;
  std::optional<TrainOnEnd> train_on_eot;  ///< For terminators other than EOS; follows `train_on_eos` if unset.
  bool drop_system_message = false;
  bool split_thinking = false;
  std::string message_field_training_detail;
  std::string field_prompt;  ///< If set, a column of messages that go first and are masked.
  std::string field_images;  ///< Empty for `images` or `image`.
};

/// `type: columns`. In each text, `{Column Name}` stands for that cell. The row becomes a chat.
struct ColumnsFormat {
  std::string system;
  std::string user;
  std::string assistant;
  ChatFormat chat;
};

/// `type: alpaca`.
struct AlpacaFormat {
  bool in_phi_turns = false;
};

/// `type:` as a mapping. The formats are Python format strings.
struct InstructionFormat {
  std::string field_instruction = "instruction";
  std::string field_input = "input";
  std::string field_output = "output";
  std::string field_system = "system";
  std::string system_prompt;
  std::string system_format = "{system}";
  std::string format = "{instruction} {input} ";
  std::string no_input_format = "{instruction} ";
};

/// `type: completion`.
struct CompletionFormat {
  std::string field = "text";
};

/// `type: prompt_completion`. Both columns hold text, or both hold messages.
struct PromptCompletionFormat {
  std::string field_prompt = "prompt";
  std::string field_completion = "completion";
};

/// Rows that hold `input_ids` and `labels`.
struct TokenizedFormat {};

/// No `type`: each row's columns say which of the others it is.
struct AnyFormat {};

/// The columns that hold the answers of preference data.
struct AnswerColumns {
  bool is_paired = true;  ///< If not, as for KTO, a row has one answer and a label.
  std::string field_chosen = "chosen";
  std::string field_rejected = "rejected";
  std::string field_completion = "completion";
  std::string field_label = "label";

  /// The column of the chosen answer, or of the only one.
  const std::string& first() const { return is_paired ? field_chosen : field_completion; }
};

/// Preference data that goes through a chat template.
struct ChatPreferenceFormat {
  AnswerColumns answers;
  ChatFormat chat;
  bool has_whole_chats = false;  ///< An answer's column holds the prompt too, so `field_messages` is not read.
};

/// Preference data that goes through Python format strings: `type:` as a mapping, `chatml.*` and `llama3.*`.
struct TextPreferenceFormat {
  AnswerColumns answers;
  /// The first of these columns that a row has. If there is none, the prompt is the first message of the answer.
  std::vector<std::string> field_prompt = {"prompt"};
  std::string field_system = "system";
  std::string system_format;  ///< Starts the prompt of a row that has a system text.
  std::string prompt_format = "{prompt}";
  std::string chosen_format = "{chosen}";
  std::string rejected_format = "{rejected}";
  std::string completion_format = "{completion}";
};

/// Preference data without a `type`: each row holds texts or messages, as TRL takes them.
struct AnyPreferenceFormat {
  AnswerColumns answers;
};

using RowFormat = std::variant<AnyFormat, TokenizedFormat, ChatFormat, AlpacaFormat, InstructionFormat,
                               CompletionFormat, PromptCompletionFormat, ChatPreferenceFormat, TextPreferenceFormat,
                               AnyPreferenceFormat, ColumnsFormat>;

/// One entry of `datasets` or `test_datasets`.
struct DatasetOptions {
  std::filesystem::path path;           ///< A file, a pattern, a folder, or a name on the Hub.
  std::vector<std::string> data_files;  ///< If given, the files to read: below `path` if that is a folder or a name.
  std::string split;                    ///< Such as "train[:20%]". Empty for all rows.
  RowFormat format;
  std::string source = "the config";  ///< Starts the messages about these settings: "run.yml:12".
  std::optional<FileKind> kind;       ///< `ds_type`, which wins over the files' extensions.
  std::vector<std::string> names;     ///< The subsets to read. Empty for the default one.
  std::string revision;
  int64_t shards = 1;
  int64_t shards_idx = 0;
  Json card;                          ///< The YAML at the top of README.md, if `path` is a folder that has it.
  bool is_for_evaluation = false;     ///< Then the default split is `test` or `validation`, if there is one.
  std::string encoding;               ///< Of its text files, by iconv's names. Empty for UTF-8 or what a mark says.
  std::vector<std::string> may_drop;  ///< The columns and the parts of a chat whose loss the user accepts.
  /// Files and folders that a pattern or a folder does not take in: the run's own output, and its evaluation data.
  std::vector<std::filesystem::path> passed_over;
  std::string transform;  ///< In an online run, a `type` that is `module.function`.

  /// Null unless `type` names a chat template's format.
  const ChatFormat* chat() const {
    if (const auto* columns = std::get_if<ColumnsFormat>(&format)) return &columns->chat;
    const auto* preferences = std::get_if<ChatPreferenceFormat>(&format);
    return preferences != nullptr ? &preferences->chat : std::get_if<ChatFormat>(&format);
  }
};

enum class ExcessLength : uint8_t { Drop, Truncate, Raise };

/// The settings that all data sets share.
struct DataOptions {
  int64_t sequence_len = 512;
  int64_t min_sample_len = 2;
  ExcessLength excess_length_strategy = ExcessLength::Drop;
  bool train_on_inputs = false;
  std::vector<std::string> eot_tokens;
  Json::Object chat_template_kwargs;
  std::optional<int64_t> template_time;  ///< The date that templates print, in seconds since 1970. Unset for today.
  int64_t vocabulary_size = 0;  ///< The model's embedding rows, which bound every id. 0 for the tokenizer's size.
  int threads = 1;
  bool deduplicate = false;  ///< Drop a sample whose ids and labels equal an earlier one's.
  /// Where the config sets no `sequence_len`: samples up to this length are kept whole. Plain text is cut as ever.
  int64_t stretched_len = 0;
  std::optional<int64_t> memory_limit;
  /// For a run that began with a checkpoint of format 1. It must go on, so its rows are read as they were then, and
  /// nothing is refused that was only a warning.
  bool reads_as_format_1 = false;
  ImageOptions images{};
  bool allow_image_urls = false;
  std::shared_ptr<const Sight> sight{};  ///< The model's, with those options. Null if it has no vision tower.

  int64_t longest_kept() const { return std::max(sequence_len, stretched_len); }
};

}  // namespace burnish
