#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/json.h"
#include "text/tokenizer.h"

namespace burnish {

/// A chat template's text, and what messages call it: its file, for instance.
struct TemplateSource {
  std::string name;
  std::string text;
  bool is_fallback = false;  ///< It serves only a model that has no template.
};

/// By name. Most models have only the default, and a few also one for chats with tools.
using ChatTemplates = std::map<std::string, TemplateSource, std::less<>>;
inline constexpr const char* kDefaultTemplate = "default";
inline constexpr const char* kToolTemplate = "tool_use";

/// Null if there is none.
const TemplateSource* choose_template(const ChatTemplates& templates, bool with_tools);

/// The class of transformers that follows tokenizer.json and adds nothing of its own.
inline constexpr std::string_view kPlainTokenizerClass = "PreTrainedTokenizerFast";

/// What a run changes in the model's own tokenizer files.
struct TokenizerOverrides {
  /// Pairs such as {"pad_token", "<|end_of_text|>"}. A token that the vocabulary lacks is added.
  std::vector<std::pair<std::string, std::string>> special_tokens;
  std::vector<std::string> additional_special_tokens;
  std::optional<TemplateSource> chat_template;
  std::string source = "the config";  ///< Starts the messages about these settings: "run.yml:12".
  std::vector<std::string> tokens;    ///< To be found whole in a text, and added if need be.

  bool may_add_tokens() const {
    return !special_tokens.empty() || !additional_special_tokens.empty() || !tokens.empty();
  }
};

/// All that transformers may read of a tokenizer, and the subfolder in which it keeps each template but the default.
inline constexpr std::string_view kTokenizerFiles[] = {
    "tokenizer.json",          "tokenizer_config.json", "tokenizer.model",     "vocab.json",        "merges.txt",
    "special_tokens_map.json", "added_tokens.json",     "chat_template.jinja", "chat_template.json"};
inline constexpr std::string_view kNamedTemplatesFolder = "additional_chat_templates";

struct TokenizerFile {
  std::string name;
  std::string content;
};

/// A model folder's tokenizer with its special tokens and chat template, after a run's overrides.
class TokenizerFiles {
 public:
  explicit TokenizerFiles(const std::filesystem::path& folder, const TokenizerOverrides& overrides = {});

  const std::filesystem::path& folder() const { return folder_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

  /// The ids of the tokens that the overrides added to the vocabulary, rising.
  const std::vector<int32_t>& new_tokens() const { return new_tokens_; }

  /// The id of "bos_token", "eos_token", "pad_token" and so on, if the model has that token.
  std::optional<int32_t> special_id(std::string_view name) const;

  /// The special tokens' texts by name, which chat templates take as variables.
  const Json::Object& special_tokens() const { return special_tokens_; }

  /// The tokens of a text that starts a sample or a prompt. A model that takes BOS gets exactly one, whether or not the
  /// text writes it; an added one has an empty span.
  Encoding encode_start(std::string_view text) const;

  /// Whether the token is one that is found whole in a text, special or not.
  bool is_added(int32_t id) const { return std::ranges::binary_search(added_ids_, id); }

  /// The class that transformers would load it with.
  std::string tokenizer_class() const;

  const ChatTemplates& templates() const { return templates_; }
  void set_templates(ChatTemplates templates) { templates_ = std::move(templates); }
  const TemplateSource* chat_template(bool with_tools = false) const { return choose_template(templates_, with_tools); }

  /// Whether a data set's own template, if it has one, is used rather than the one here.
  bool yields_to(const std::optional<TemplateSource>& own) const {
    return own && (!own->is_fallback || chat_template() == nullptr);
  }

  /// The tokenizer and template files for an output folder.
  std::vector<TokenizerFile> output_files() const { return output_files(templates_); }
  std::vector<TokenizerFile> output_files(const ChatTemplates& templates,
                                          std::string_view tokenizer_class = kPlainTokenizerClass) const;

 private:
  Tokenizer load_tokenizer(const TokenizerOverrides& overrides);
  void read_templates();
  /// tokenizer.json. It lists any changed tokens in `config` too, since transformers trusts that list.
  TokenizerFile tokenizer_file(Json& config) const;

  std::filesystem::path folder_;
  Json config_;               ///< tokenizer_config.json, with special_tokens_map.json and the overrides folded in.
  std::string json_text_;     ///< tokenizer.json, whose folder may be gone when the tokenizer is saved.
  Json::Array added_tokens_;  ///< For tokenizer.json, if the overrides have changed them.
  std::vector<int32_t> new_tokens_;
  std::vector<int32_t> added_ids_;
  Tokenizer tokenizer_;
  Json::Object special_tokens_;
  ChatTemplates templates_;
};

}  // namespace burnish
