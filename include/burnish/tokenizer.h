#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

class Prompting;
struct SourcedImage;

/// A JPEG, PNG or WebP file.
struct ImageInput {
  std::string text;         ///< A path, a data: URI, Base64, or with `allow_image_urls` a URL.
  bool is_content = false;  ///< The text is the file's own bytes.
};

/// An image that a model's tokenizer has found sound. In a text, it stands for a run of so many placeholders.
struct PreparedImage {
  int32_t placeholder = 0;
  int64_t tokens = 0;
  std::string preparation;  ///< A hash of the settings, which must be the model's.
  std::shared_ptr<const SourcedImage> content;
};

/// As in transformers: labels are not shifted, and are -100 where nothing is trained.
struct LabelledTokens {
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;
  std::vector<PreparedImage> images{};  ///< In the order of their placeholders, which are never trained.
};

/// Bytes [begin, end) of a text.
struct TextRange {
  size_t begin = 0;
  size_t end = 0;
};

/// A chat's text, and which of its bytes the answers wrote.
struct MarkedChat {
  struct Answer {
    TextRange body;        ///< With its reasoning and calls, and without its header.
    TextRange terminator;  ///< Empty if the template writes none.
  };
  std::string text;
  std::vector<Answer> answers;    ///< In the order of the text.
  std::vector<TextRange> values;  ///< What the template copied from any message.
};

/// The text of the template that `chat_template: NAME` selects, if there is one.
std::optional<std::string> built_in_chat_template(std::string_view name);

/// The tokenizer of a config's model, with its tokens and with the template of its prompts.
class ModelTokenizer {
 public:
  /// It is that of the config's finished result, if there is one and `takes_result`. The observer must outlive this.
  ModelTokenizer(const ConfigSource& source, Observer& observer, bool takes_result = true);
  ~ModelTokenizer();

  /// `add_special_tokens` is for those that the tokenizer puts around a text, such as BOS.
  std::vector<int32_t> encode(std::string_view text, bool add_special_tokens) const;
  std::string decode(std::span<const int32_t> ids, bool skip_special_tokens) const;

  /// `request` is a JSON object: `messages`, `add_generation_prompt`, `tools`, and any variables of the template.
  std::string render_chat(std::string_view request) const;
  MarkedChat mark_chat(std::string_view request) const;

  /// The tokens of a text that starts a sample, with exactly one BOS if the model takes it. A token is trained if it
  /// overlaps one of the ranges.
  LabelledTokens label(std::string_view text, std::span<const TextRange> trained) const;

  /// A JSON row as `train` reads it, in the format of the config's first data set, or else by its shape. Plain text
  /// that is longer than `sequence_len` gives several samples; nothing else is cut or dropped. `trains_inputs` acts as
  /// `train_on_inputs`.
  std::vector<LabelledTokens> encode_row(std::string_view row, bool trains_inputs = false);

  /// Whether the model has a vision tower, though it may be one that Burnish does not compute.
  bool has_tower();
  /// What a chat template writes once for each image. Refuses a model that takes none.
  std::string image_marker();
  /// The tokens that transformers' processor makes of a text with a marker for each image, with exactly one BOS if the
  /// model takes it. There are no labels.
  LabelledTokens encode_with_images(std::string_view text, std::span<const ImageInput> images);

  int32_t size() const;
  std::optional<int32_t> id_of(std::string_view token) const;
  /// For "bos_token", "eos_token", "pad_token" and so on.
  std::optional<std::string> special_token(std::string_view name) const;
  /// The tokens that are found whole in a text, special or not, with their ids.
  std::vector<std::pair<std::string, int32_t>> added_tokens() const;
  bool is_special(int32_t id) const;

  std::optional<std::string> chat_template() const;
  /// Whether that has been given a BOS which the template of the files, or the one that was set, leaves to the
  /// tokenizer.
  bool has_added_start() const;
  /// Refuses one with a syntax error. No model changes until it is trained with this template.
  void set_chat_template(std::string_view text);

  void save(const std::filesystem::path& folder) const;

 private:
  friend class Model;
  std::shared_ptr<const Prompting> adopt_prompts_of_rows();  ///< Null if no row had a prompt.
  void adopt(std::shared_ptr<const Prompting> prompting);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace burnish
