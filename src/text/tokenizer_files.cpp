// The files are read as transformers 5 reads them. In particular `add_bos_token` and `add_eos_token` have no effect
// beside a tokenizer.json, whose post-processor decides.
#include "text/tokenizer_files.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "core/error.h"
#include "io/json_field.h"
#include "io/text_decoding.h"
#include "platform/files.h"
#include "platform/saving.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSpecialNames[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                              "pad_token", "cls_token", "mask_token"};

/// A broken link is refused: it is what a copy of a folder of the Hub's cache holds, and the file is not optional then.
bool is_file(const fs::path& path) {
  std::error_code error;
  if (fs::is_symlink(path, error) && !path_exists(path)) {
    refuse("{}: is a link that leads nowhere; copy the model again, following links (cp -L)", path.string());
  }
  return fs::is_regular_file(path, error);
}

/// A file's top-level object, which is empty if there is no such file.
Json read_optional_object(const fs::path& path) {
  if (!is_file(path)) return Json::Object{};
  Json document = read_json(path);
  JsonField(document, path.string()).members();
  return document;
}

/// chat_template.jinja, and the named ones beside it.
ChatTemplates templates_in_files(const fs::path& folder) {
  ChatTemplates templates;
  const auto add = [&](const std::string& name, const fs::path& path) {
    if (is_file(path)) templates[name] = {.name = path.string(), .text = read_text_file(path)};
  };
  if (std::error_code missing; fs::is_directory(folder / kNamedTemplatesFolder, missing)) {
    for (const fs::path& name : names_in_folder(folder / kNamedTemplatesFolder)) {
      if (name.extension() == ".jinja" && !name.string().starts_with('.'))
        add(name.stem(), folder / kNamedTemplatesFolder / name);
    }
  }
  add(kDefaultTemplate, folder / "chat_template.jinja");
  return templates;
}

JsonField config_field(const Json& config, const fs::path& folder) {
  return {config, (folder / "tokenizer_config.json").string()};
}

/// A token is written as a string, or as an object with `content`.
const std::string& content_of(const JsonField& token) {
  return token.is<Json::Object>() ? token["content"].string() : token.string();
}

/// {"bos_token": "<s>", ...}, with the tokens that a model names for itself, such as `image_token`.
Json::Object named_tokens(const JsonField& config) {
  Json::Object named;
  for (const auto& [key, value] : config.members()) {
    const bool is_token =
        std::ranges::count(kSpecialNames, key) > 0 || (key.ends_with("_token") && value.is<std::string>());
    if (is_token && value) named.emplace_back(key, content_of(value));
  }
  if (const JsonField extra = config["extra_special_tokens"]; extra.is<Json::Object>()) {
    for (const auto& [key, value] : extra.members()) named.emplace_back(key, content_of(value));
  }
  return named;
}

/// The key of the list of special tokens that have no name. Version 5 of transformers renamed it.
std::string_view unnamed_tokens_key(const JsonField& config) {
  return config["extra_special_tokens"].is<Json::Array>() ? "extra_special_tokens" : "additional_special_tokens";
}

std::vector<std::string> unnamed_tokens(const JsonField& config) {
  std::vector<std::string> tokens;
  if (const JsonField list = config[unnamed_tokens_key(config)]) {
    for (const JsonField& token : list.items()) tokens.push_back(content_of(token));
  }
  return tokens;
}

void add_unnamed_tokens(const std::vector<std::string>& more, const fs::path& folder, Json& config) {
  if (more.empty()) return;
  std::vector<std::string> tokens = unnamed_tokens(config_field(config, folder));
  for (const std::string& token : more) {
    if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  }
  config.set(unnamed_tokens_key(config_field(config, folder)), Json::Array(tokens.begin(), tokens.end()));
}

Json read_config(const fs::path& folder) {
  Json config = read_optional_object(folder / "tokenizer_config.json");
  if (const JsonField split = config_field(config, folder)["split_special_tokens"]; split.boolean_or(false)) {
    split.reject("is true, but Burnish always finds special tokens whole; remove it");
  }
  if (config.find("added_tokens_decoder") == nullptr) {
    const fs::path path = folder / "special_tokens_map.json";
    const Json document = read_optional_object(path);
    const JsonField legacy(document, path.string());
    for (const auto& [name, text] : named_tokens(legacy)) config.set(name, text);
    add_unnamed_tokens(unnamed_tokens(legacy), folder, config);
  }
  return config;
}

/// The tokens that the config lists, each as an entry of tokenizer.json's `added_tokens`, in the order of their ids.
Json::Array listed_tokens(const JsonField& config) {
  std::map<int64_t, Json> by_id;
  if (const JsonField listed = config["added_tokens_decoder"]) {
    for (const auto& [key, token] : listed.members()) {
      int64_t id = 0;
      if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc{})
        token.reject("must be named by an id");
      token["content"].string();  // Checked here, so that an error names this file rather than tokenizer.json.
      for (const char* flag : {"special", "lstrip", "rstrip", "single_word", "normalized"})
        token[flag].boolean_or(false);
      by_id[id] = token.json();
    }
  }
  Json::Array tokens;
  for (auto& [id, token] : by_id) tokens.push_back(std::move(token));
  const auto add_special = [&](const Json& text) {
    tokens.emplace_back(Json::Object{{"content", text}, {"special", true}});
  };
  for (const auto& [name, text] : named_tokens(config)) add_special(text);
  for (const std::string& text : unnamed_tokens(config)) add_special(text);
  return tokens;
}

/// tokenizer.json, with the tokens that only the config lists. Each of them is then found whole in a text.
class TokenizerDocument {
 public:
  explicit TokenizerDocument(const fs::path& file) : file_(file.string()) {
    if (!is_file(file)) {
      refuse("{}: no such file; load the tokenizer in transformers and call save_pretrained, which writes it", file_);
    }
    document_ = read_json(file);
    if (const JsonField list = field()["added_tokens"]) {
      for (const JsonField& token : list.items()) {
        contents_.insert(token["content"].string());
        added_.push_back(token.json());
      }
    }
  }

  void add_tokens(Json::Array tokens) {
    for (Json& token : tokens) {
      if (contents_.insert(*token.find("content")->get_if<std::string>()).second) added_.push_back(std::move(token));
    }
    document_.set("added_tokens", added_);
  }

  const Json::Array& added() const { return added_; }

  bool has(const std::string& token) const {
    return contents_.contains(token) || !field()["model"]["vocab"][token].is_missing();
  }

  JsonField field() const { return {document_, file_}; }

 private:
  std::string file_;
  Json document_;
  Json::Array added_;
  std::set<std::string> contents_;
};

/// Returns all the tokens that the overrides name.
std::vector<std::string> apply_overrides(const TokenizerOverrides& overrides, const fs::path& folder, Json& config) {
  std::vector<std::string> named = overrides.tokens;
  for (const auto& [name, token] : overrides.special_tokens) {
    if (std::ranges::count(kSpecialNames, name) == 0) {
      refuse("{}: `special_tokens.{}` is no special token; use bos_token, eos_token, pad_token or unk_token",
             overrides.source, name);
    }
    config.set(name, token);
    named.push_back(token);
  }
  add_unnamed_tokens(overrides.additional_special_tokens, folder, config);
  named.insert(named.end(), overrides.additional_special_tokens.begin(), overrides.additional_special_tokens.end());
  if (std::ranges::count(named, "") > 0)
    refuse("{}: a token in `tokens` or `special_tokens` is empty; remove it", overrides.source);
  return named;
}

/// A `chat_template` entry: a string, which is the default, or a list of named ones.
ChatTemplates templates_in(const Json& document, const fs::path& file) {
  const JsonField entry = JsonField(document, file.string())["chat_template"];
  const std::string source = fmt::format("{} (chat_template)", file.string());
  ChatTemplates templates;
  if (entry.is<Json::Array>()) {
    for (const JsonField& item : entry.items())
      templates.insert({item["name"].string(), {source, item["template"].string()}});
  } else if (entry) {
    templates[kDefaultTemplate] = {source, entry.string()};
  }
  return templates;
}

}  // namespace

const TemplateSource* choose_template(const ChatTemplates& templates, bool with_tools) {
  const auto found = templates.find(with_tools && templates.contains(kToolTemplate) ? kToolTemplate : kDefaultTemplate);
  return found == templates.end() ? nullptr : &found->second;
}

TokenizerFiles::TokenizerFiles(const fs::path& folder, const TokenizerOverrides& overrides)
    : folder_(folder), config_(read_config(folder)), tokenizer_(load_tokenizer(overrides)) {
  if (config_.find("eos_token") == nullptr) {  // GPT-2's files leave it to the Python class.
    const Json model = read_optional_object(folder / "config.json");
    const JsonField id = JsonField(model, (folder / "config.json").string())["eos_token_id"];
    if (id.is<int64_t>() && id.integer() >= 0 && id.integer() < tokenizer_.size()) {
      config_.set("eos_token", tokenizer_.token(static_cast<int32_t>(id.integer())));
    }
  }
  special_tokens_ = named_tokens(config_field(config_, folder));

  if (!overrides.chat_template || overrides.chat_template->is_fallback) read_templates();
  if (yields_to(overrides.chat_template))
    templates_[kDefaultTemplate] = overrides.chat_template.value_or(TemplateSource());
}

/// Also writes the overrides into the config. As in Axolotl, new special tokens get their ids before other new tokens.
Tokenizer TokenizerFiles::load_tokenizer(const TokenizerOverrides& overrides) {
  TokenizerDocument document(folder_ / "tokenizer.json");
  json_text_ = read_text_file(folder_ / "tokenizer.json");
  document.add_tokens(listed_tokens(config_field(config_, folder_)));
  const size_t own_count = document.added().size();
  std::vector<std::string> unknown = apply_overrides(overrides, folder_, config_);
  std::erase_if(unknown, [&](const std::string& token) { return document.has(token); });
  Json::Array more = listed_tokens(config_field(config_, folder_));
  for (const std::string& token : overrides.tokens)
    more.emplace_back(Json::Object{{"content", token}, {"normalized", false}});
  document.add_tokens(std::move(more));
  if (document.added().size() > own_count) added_tokens_ = document.added();

  Tokenizer tokenizer(document.field());
  std::set<int32_t> ids;
  for (const std::string& token : unknown) ids.insert(tokenizer.id_of(token).value());
  new_tokens_.assign(ids.begin(), ids.end());
  for (const Json& token : document.added()) {
    if (const auto id = tokenizer.id_of(*token.find("content")->get_if<std::string>())) added_ids_.push_back(*id);
  }
  std::ranges::sort(added_ids_);
  return tokenizer;
}

TokenizerFile TokenizerFiles::tokenizer_file(Json& config) const {
  const fs::path path = folder_ / "tokenizer.json";
  if (added_tokens_.empty()) return {path.filename(), json_text_};
  Json::Array tokens;
  Json::Object by_id;
  for (const Json& token : added_tokens_) {  // `tokenizers` has no defaults.
    const JsonField given(token, path.string());
    const std::string& content = given["content"].string();
    const int32_t id = tokenizer_.id_of(content).value_or(0);
    Json whole = Json::Object{{"content", content}};
    for (const char* flag : {"single_word", "lstrip", "rstrip", "special"})
      whole.set(flag, given[flag].boolean_or(false));
    whole.set("normalized", given["normalized"].boolean_or(!given["special"].boolean_or(false)));
    by_id.emplace_back(std::to_string(id), whole);
    whole.set("id", id);
    tokens.push_back(std::move(whole));
  }
  config.set("added_tokens_decoder", std::move(by_id));
  Json document = parse_json(json_text_, path.string());
  document.set("added_tokens", std::move(tokens));
  return {path.filename(), document.dump() + "\n"};
}

void TokenizerFiles::read_templates() {
  templates_ = templates_in_files(folder_);
  if (templates_.empty()) templates_ = templates_in(config_, folder_ / "tokenizer_config.json");
  if (const fs::path path = folder_ / "chat_template.json"; templates_.empty())
    templates_ = templates_in(read_optional_object(path), path);
}

std::string TokenizerFiles::tokenizer_class() const {
  return config_field(config_, folder_)["tokenizer_class"].string_or("");
}

std::optional<int32_t> TokenizerFiles::special_id(std::string_view name) const {
  const auto found = std::ranges::find(special_tokens_, name, &Json::Object::value_type::first);
  return found == special_tokens_.end() ? std::nullopt : tokenizer_.id_of(*found->second.get_if<std::string>());
}

Encoding TokenizerFiles::encode_start(std::string_view text) const {
  Encoding encoding = tokenizer_.encode(text);
  std::vector<int32_t>& ids = encoding.ids;
  const std::vector<int32_t>& before = tokenizer_.frame().before;
  if (before.empty()) return encoding;
  const std::optional<int32_t> bos = special_id("bos_token");
  const auto written =
      std::ranges::find_if(ids, [&](int32_t id) { return id != before[0] && id != bos; }) - ids.begin();
  if (written == 0) {
    ids.insert(ids.begin(), before.begin(), before.end());
    encoding.spans.insert(encoding.spans.begin(), before.size(), TokenSpan{});
  } else {
    ids.erase(ids.begin() + 1, ids.begin() + written);
    encoding.spans.erase(encoding.spans.begin() + 1, encoding.spans.begin() + written);
  }
  return encoding;
}

std::vector<TokenizerFile> TokenizerFiles::output_files(const ChatTemplates& templates,
                                                        std::string_view tokenizer_class) const {
  Json config = config_;
  std::vector<TokenizerFile> files = {tokenizer_file(config)};
  std::erase_if(*config.get_if<Json::Object>(),
                [](const auto& member) { return member.first == "chat_template" || member.first == "auto_map"; });
  config.set("tokenizer_class", tokenizer_class);
  config.set("model_input_names", Json::Array{"input_ids", "attention_mask"});  // transformers 4 would add token types.
  if (templates.size() == 1 && templates.contains(kDefaultTemplate)) {
    files.push_back({"chat_template.jinja", templates.begin()->second.text});
  } else if (!templates.empty()) {
    Json::Array list;
    for (const auto& [name, source] : templates)
      list.emplace_back(Json::Object{{"name", name}, {"template", source.text}});
    config.set("chat_template", std::move(list));
  }
  files.push_back({"tokenizer_config.json", config.dump(2) + "\n"});
  return files;
}

}  // namespace burnish
