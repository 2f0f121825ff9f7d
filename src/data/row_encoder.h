// One encoder for each `type` of data set: it turns a row into samples.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/notify.h"
#include "data/options.h"
#include "data/sample.h"
#include "io/json_field.h"
#include "text/tokenizer_files.h"

namespace burnish {

struct SampleTokens {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;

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
};

/// Threads may call it at once. It refuses a row that it cannot use.
using RowEncoder = std::function<EncodedRow(const JsonField& row)>;

/// What these refer to outlives the encoder.
struct EncoderContext {
  const TokenizerFiles& files;
  const DataOptions& options;
  const std::string& source;  ///< Where the config describes the data set.
  const Notify& notify;       ///< For making an encoder; rows have `warnings`.

  /// Every id is below this.
  int64_t id_end() const { return options.vocabulary_size > 0 ? options.vocabulary_size : files.tokenizer().size(); }
};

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
SampleTokens encode_completion(const std::string& prompt, const std::string& completion, const EncoderContext& context);

/// For a format that the rows may never need: what it would refuse or notify, it says of the rows that do.
RowEncoder make_spare_encoder(const RowFormat& format, const EncoderContext& context);

}  // namespace burnish
