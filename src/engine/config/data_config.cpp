#include "engine/config/data_config.h"

#include <algorithm>

#include "core/error.h"
#include "io/files.h"
#include "text/chat_template.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// A mapping that remembers which keys were asked for, so that no other can go unnoticed.
class KnownKeys {
 public:
  explicit KnownKeys(const Setting& mapping) : mapping_(mapping) {}

  const Setting* find(std::string_view key) {
    known_.push_back(key);
    return mapping_.find(key);
  }

  void read(std::string_view key, std::string& text) {
    if (const Setting* value = find(key)) text = value->text();
  }

  void refuse_others() const {
    for (const Setting& member : mapping_.members()) {
      if (member.is_unset() || std::ranges::count(known_, member.key) > 0) continue;
      if (!nearest_word(member.key, known_).empty()) member.reject_as_unknown(known_);
      if (!member.is_off()) member.reject("is not supported here; remove it");
    }
  }

 private:
  const Setting& mapping_;
  std::vector<std::string_view> known_;
};

TrainOnEnd read_train_on_end(const Setting& setting) {
  const std::string& word = setting.one_of({"turn", "all", "last", "none"});
  if (word == "turn") return TrainOnEnd::Turn;
  if (word == "all") return TrainOnEnd::All;
  return word == "last" ? TrainOnEnd::Last : TrainOnEnd::None;
}

ChatFormat read_chat_format(const Setting& entry, KnownKeys& keys) {
  ChatFormat chat;
  keys.find("chat_template");
  keys.find("chat_template_jinja");
  chat.chat_template = read_chat_template(entry);
  keys.read("field_messages", chat.field_messages);
  keys.read("field_tools", chat.field_tools);
  keys.read("field_system", chat.field_system);
  keys.read("field_thinking", chat.field_thinking);
  keys.read("template_thinking_key", chat.template_thinking_key);
  keys.read("message_field_training", chat.message_field_training);
  const Setting* mappings = keys.find("message_property_mappings");
  if (mappings != nullptr) {
    for (const Setting& name : mappings->members()) chat.message_property_mappings.emplace_back(name.key, name.text());
  }
  for (const auto& [key, property] : {std::pair{"message_field_role", "role"}, {"message_field_content", "content"}}) {
    const Setting* name = keys.find(key);
    if (name == nullptr) continue;
    const Setting* twin = mappings != nullptr ? mappings->find(property) : nullptr;
    if (twin == nullptr) chat.message_property_mappings.emplace_back(property, name->text());
    if (twin != nullptr && twin->text() != name->text()) name->reject("contradicts `" + twin->path + "`; remove one");
  }
  if (const Setting* roles = keys.find("roles")) {
    for (const Setting& role : roles->members()) chat.roles.emplace_back(role.key, role.texts());
  }
  if (const Setting* roles = keys.find("roles_to_train")) chat.roles_to_train = roles->texts();
  if (const Setting* policy = keys.find("train_on_eos")) chat.train_on_eos = read_train_on_end(*policy);
  if (const Setting* policy = keys.find("train_on_eot")) chat.train_on_eot = read_train_on_end(*policy);
  if (const Setting* drop = keys.find("drop_system_message")) chat.drop_system_message = drop->boolean();
  return chat;
}

InstructionFormat read_instruction_format(const Setting& mapping) {
  InstructionFormat format;
  KnownKeys keys(mapping);
  keys.read("field_instruction", format.field_instruction);
  keys.read("field_input", format.field_input);
  keys.read("field_output", format.field_output);
  keys.read("field_system", format.field_system);
  keys.read("system_prompt", format.system_prompt);
  keys.read("system_format", format.system_format);
  keys.read("format", format.format);
  keys.read("no_input_format", format.no_input_format);
  keys.refuse_others();
  return format;
}

RowFormat read_format(const Setting& entry, KnownKeys& keys) {
  const Setting* type = keys.find("type");
  if (type == nullptr) return TokenizedFormat{};
  if (type->form == Setting::Form::Mapping) return read_instruction_format(*type);
  const std::string& name = type->one_of({"chat_template", "alpaca", "completion"});
  if (name == "chat_template") return read_chat_format(entry, keys);
  if (name == "alpaca") return AlpacaFormat{};
  CompletionFormat completion;
  keys.read("field", completion.field);
  return completion;
}

DatasetOptions read_dataset(const Setting& entry) {
  DatasetOptions dataset{.source = entry.place};
  KnownKeys keys(entry);
  const Setting* path = keys.find("path");
  if (const Setting* files = keys.find("data_files")) {
    for (const std::string& file : files->texts()) dataset.data_files.push_back(expand_home(file));
  }
  if (const Setting* file_type = keys.find("ds_type")) file_type->one_of({"json"});
  keys.read("split", dataset.split);
  dataset.format = read_format(entry, keys);
  keys.refuse_others();
  if (path == nullptr) entry.reject("has no `path`; add one, such as `path: data.jsonl`");
  dataset.path = expand_home(path->text());
  return dataset;
}

TemplateSource read_jinja(const Setting& jinja) {
  const std::string& text = jinja.text();
  if (text.find('{') != std::string::npos) return {.name = jinja.place + ": " + jinja.path, .text = text};
  const std::string path = expand_home(text);
  if (!path_exists(path)) jinja.reject("is neither a template nor a file; check the path");
  std::string content = read_file(path);
  if (!tokenizer::is_valid_utf8(content)) jinja.reject("names a file that is not valid UTF-8; save it as UTF-8 text");
  if (content.starts_with(kByteOrderMark)) content.erase(0, kByteOrderMark.size());
  return {.name = path, .text = std::move(content)};
}

}  // namespace

std::vector<DatasetOptions> read_datasets(const Setting& list) {
  std::vector<DatasetOptions> datasets;
  for (const Setting& entry : list.items()) datasets.push_back(read_dataset(entry));
  return datasets;
}

std::optional<TemplateSource> read_chat_template(const Setting& mapping) {
  const Setting* name = mapping.find("chat_template");
  if (const Setting* jinja = mapping.find("chat_template_jinja")) {
    if (name != nullptr && name->text() != "jinja") name->reject("contradicts `chat_template_jinja`; remove one");
    return read_jinja(*jinja);
  }
  if (name == nullptr || name->text() == "tokenizer_default") return std::nullopt;
  if (name->text() == "jinja") name->reject("is `jinja`, so add the template as `chat_template_jinja`");
  if (const auto text = named_chat_template(name->text())) {
    return TemplateSource{.name = "the template " + name->text(), .text = std::string(*text)};
  }
  std::string names;
  for (const std::string_view known : chat_template_names()) names += fmt::format("{}, ", known);
  name->reject(fmt::format("is `{}`, which is not built in; use {}tokenizer_default or jinja", name->text(), names));
}

void read_special_tokens(const Setting& mapping, TokenizerOverrides& overrides) {
  overrides.source = mapping.place;
  KnownKeys keys(mapping);
  for (const char* name : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    if (const Setting* token = keys.find(name)) overrides.special_tokens.emplace_back(name, token->text());
  }
  if (const Setting* more = keys.find("additional_special_tokens")) overrides.additional_special_tokens = more->texts();
  keys.refuse_others();
}

ExcessLength read_excess_length(const Setting& setting) {
  const std::string& word = setting.one_of({"drop", "truncate", "raise"});
  if (word == "drop") return ExcessLength::Drop;
  return word == "truncate" ? ExcessLength::Truncate : ExcessLength::Raise;
}

}  // namespace burnish
