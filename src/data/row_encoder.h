// One encoder for each `type` of data set: it turns a row into samples.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/notify.h"
#include "core/sample.h"
#include "data/chat_images.h"
#include "data/options.h"
#include "data/prompt_counts.h"
#include "io/json_field.h"
#include "text/tokenizer_files.h"

namespace burnish {

struct SampleTokens {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;
  /// Each has one placeholder among the ids until it is opened. See data/image_tokens.h.
  std::vector<GivenImage> images{};

  Sample view() const { return {.input_ids = input_ids, .labels = labels}; }
};

struct EncodedRow {
  /// What `samples` are: each a sample by itself, a chosen and a rejected sequence, or only a rejected one.
  enum class Kind : uint8_t { Separate, Pair, Rejected };

  std::vector<SampleTokens> samples;
  Kind kind = Kind::Separate;
  /// What the user should know about this row. Rows with equal warnings are reported together.
  std::vector<std::string> warnings;
  /// The settings that name something that this row lacks, each as "`key: value`". One that every row lists is
  /// reported.
  std::vector<std::string> idle_settings;
  PromptCounts prompt;  ///< Each is 0 or 1.

  // By these three, make_row_encoder finds what the format has lost.
  std::vector<std::string> read_columns;
  std::string text;  ///< Of the samples, before they were tokenised.
  bool is_tokenized = false;
};

/// Threads may call it at once. It refuses a row that it cannot use.
using RowEncoder = std::function<EncodedRow(const JsonField& row)>;

/// What these refer to outlives the encoder.
struct EncoderContext {
  const TokenizerFiles& files;
  const DataOptions& options;
  const std::string& source;                 ///< Where the config describes the data set.
  const Notify& notify;                      ///< For making an encoder; rows have `warnings`.
  std::span<const std::string> droppable{};  ///< The data set's `may_drop`.
  /// The rows are to be answered, so their prompts must not depend on the answers that they have.
  bool is_for_questions = false;

  bool may_drop(std::string_view name) const;

  /// Refuses a row whose text, at this cost for each byte, does not fit in `memory_limit`.
  void check_memory(size_t bytes, int64_t memory_per_byte) const;

  /// Every id is below this.
  int64_t id_end() const { return options.vocabulary_size > 0 ? options.vocabulary_size : files.tokenizer().size(); }
};

/// The format's encoder, which also refuses a row of which a part would be lost.
RowEncoder make_row_encoder(const RowFormat& format, const EncoderContext& context);

// What that is made from. These do not look at the columns that they do not read.
RowEncoder make_encoder(const ColumnsFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const TokenizedFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const CompletionFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const InstructionFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const AlpacaFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const ChatFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const PromptCompletionFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const AnyFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const ChatPreferenceFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const TextPreferenceFormat& format, const EncoderContext& context);
RowEncoder make_encoder(const AnyPreferenceFormat& format, const EncoderContext& context);

/// The two texts are tokenised as one, as the model will meet them, and end with EOS. A token that spans the joint is
/// trained.
EncodedRow encode_completion(const std::string& prompt, const std::string& completion, const EncoderContext& context);

/// The texts of `type: alpaca`.
InstructionFormat instruction_format(const AlpacaFormat& format);

/// Whether a row without a `type` has the columns of exactly one of the named types.
bool has_usual_shape(const JsonField& row);

/// For a format that the rows may never need: what it would refuse or notify, it says of the rows that do.
RowEncoder make_spare_encoder(const RowFormat& format, const EncoderContext& context);

}  // namespace burnish
