#include "config/data_config.h"

#include <algorithm>

#include "config/dataset_card.h"
#include "config/faults.h"
#include "config/grpo_config.h"
#include "config/preference_types.h"
#include "core/error.h"
#include "io/text_decoding.h"
#include "platform/files.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

using namespace rule;

constexpr std::string_view kFallbackPrefix = "tokenizer_default_fallback_";

/// The first few are for supervised training, and those with a dot for `rl`, where `.default` may be left out.
constexpr std::string_view kTypes =
    "chat_template sharegpt columns alpaca alpaca:phi prompt_completion completion chatml llama3 passthrough "
    "chat_template.default chat_template.argilla chat_template.argilla_chat passthrough.default "
    "chatml.default chatml.argilla chatml.argilla_chat chatml.icr chatml.intel chatml.prompt_pairs chatml.ultra "
    "llama3.default llama3.argilla llama3.argilla_chat llama3.icr llama3.intel llama3.prompt_pairs llama3.ultra";

using S = const Setting&;

TrainOnEnd read_train_on_end(const Setting& setting) {
  const std::string& word = setting.text();
  if (word == "turn") return TrainOnEnd::Turn;
  if (word == "all") return TrainOnEnd::All;
  return word == "last" ? TrainOnEnd::Last : TrainOnEnd::None;
}

void read_property_names(const Setting& mapping, ChatFormat& chat) {
  for (const Setting& name : mapping.members()) chat.message_property_mappings.emplace_back(name.key, name.text());
}

/// `message_field_role` and its like, after `message_property_mappings`.
void read_property_name(const Setting& name, ChatFormat& chat) {
  const std::string property = name.key.substr(name.key.rfind('_') + 1);
  auto& mappings = chat.message_property_mappings;
  const auto twin = std::ranges::find(mappings, property, [](const auto& pair) { return pair.first; });
  if (twin == mappings.end()) {
    mappings.emplace_back(property, name.text());
  } else if (twin->second != name.text()) {
    name.reject("contradicts `message_property_mappings." + property + "`; remove one");
  }
}

void read_roles(const Setting& mapping, ChatFormat& chat) {
  for (const Setting& role : mapping.members()) chat.roles.emplace_back(role.key, role.texts());
}

void read_special_token(const Setting& token, TokenizerOverrides& overrides) {
  overrides.special_tokens.emplace_back(token.key, token.text());
}

/// Of `data_files: {train: a.jsonl, test: b.jsonl}`, the member that `split` names. Named files are all `train`, so
/// that becomes the split, with the same slice.
const Setting& files_of_split(const Setting& files, DatasetOptions& dataset) {
  if (dataset.split.find('+') != std::string::npos)
    files.reject("names each split's files, so `split` cannot be a sum; give each split an entry of its own");
  const size_t slice = std::min(dataset.split.find('['), dataset.split.size());
  std::string name = dataset.split.substr(0, slice);
  std::erase(name, ' ');
  for (const char* usual : {"test", "validation"}) {
    if (name.empty() && dataset.is_for_evaluation && files.find(usual) != nullptr) name = usual;
  }
  if (name.empty()) name = "train";
  const Setting* chosen = files.find(name);
  if (chosen == nullptr) files.reject(fmt::format("has no split `{}`; set `split` to one that it has", name));
  dataset.split.replace(0, slice, "train");
  return *chosen;
}

/// After `split`.
void read_data_files(const Setting& files, DatasetOptions& dataset) {
  const Setting& list = files.form == Setting::Form::Mapping ? files_of_split(files, dataset) : files;
  for (const std::string& file : list.texts()) dataset.data_files.push_back(expand_home(file));
}

void read_encoding(const Setting& name, DatasetOptions& dataset) {
  if (name.text().empty() || !is_known_encoding(name.text()))
    name.reject(fmt::format("is `{}`, which this system does not know; `iconv --list` gives the names", name.text()));
  dataset.encoding = name.text();
}

/// Stores a text in this member.
template <auto Member, typename Target>
void store(const Setting& setting, Target& target) {
  target.*Member = setting.text();
}

constexpr ValueRule kEndPolicy = word("turn all last none");

// clang-format off
constexpr KeyOf<ChatFormat> kChatKeys[] = {
  {"chat_template", kText, "the run's", "As the top-level key, over which it wins"},
  {"chat_template_jinja", kText, "", "Likewise"},
  {"field_messages", kText, "messages", "The column that holds the chat; `conversations` for `type: sharegpt`",
   store<&ChatFormat::field_messages>},
  {"field_tools", kText, "tools", "The column that holds the tools", store<&ChatFormat::field_tools>},
  {"field_system", kText, "system", "The column that holds a system prompt", store<&ChatFormat::field_system>},
  {"field_images", kText, "images, or image", "The column that holds the row's [images](data.md#images)",
   store<&ChatFormat::field_images>},
  {"field_thinking", kText, "reasoning_content", "The data's name for a message's reasoning",
   store<&ChatFormat::field_thinking>},
  {"template_thinking_key", kText, "reasoning_content", "The template's name for it",
   store<&ChatFormat::template_thinking_key>},
  {"split_thinking", kFlag, "false", "Move what an answer has between `<think>` tags into its reasoning",
   [](S s, ChatFormat& f) { f.split_thinking = s.boolean(); }},
  {"message_property_mappings", kMapping, "",
   "The data's names for a message's properties: `{role: speaker, content: text}`", read_property_names},
  {"message_field_role", kText, "", "The same for `role` alone", read_property_name},
  {"message_field_content", kText, "", "The same for `content` alone", read_property_name},
  {"roles", kMapping, "", "The data's names for roles: `{assistant: [bot]}`", read_roles},
  {"roles_to_train", kTexts, "assistant", "Whose turns are trained; with `[]`, only those that ask for it",
   [](S s, ChatFormat& f) { f.roles_to_train = s.texts(); }},
  {"message_field_training", kText, "", "A property, true or false, by which a message decides for itself",
   store<&ChatFormat::message_field_training>},
  {"message_field_training_detail", kText, "", "A property that lists the trained stretches of a message's content",
   store<&ChatFormat::message_field_training_detail>},
  {"train_on_eos", kEndPolicy, "turn",
   "Which terminators are trained: those of trained turns (`turn`), only the `last` of them, `all`, or `none`",
   [](S s, ChatFormat& f) { f.train_on_eos = read_train_on_end(s); }},
  {"train_on_eot", kEndPolicy, "as `train_on_eos`", "The same for terminators other than EOS",
   [](S s, ChatFormat& f) { f.train_on_eot = read_train_on_end(s); }},
  {"drop_system_message", kFlag, "false", "Remove a leading system message",
   [](S s, ChatFormat& f) { f.drop_system_message = s.boolean(); }},
};

constexpr KeyOf<ColumnsFormat> kColumnsKeys[] = {
  {"system", kText, "", "The system message. Here and below, `{Column Name}` stands for that cell",
   store<&ColumnsFormat::system>},
  {"user", kText, "required", "The user's message", store<&ColumnsFormat::user>},
  {"assistant", kText, "required", "The answer, which is trained", store<&ColumnsFormat::assistant>},
};

constexpr KeyOf<CompletionFormat> kCompletionKeys[] = {
  {"field", kText, "text", "The column that holds the text", store<&CompletionFormat::field>},
};

constexpr KeyOf<PromptCompletionFormat> kPairKeys[] = {
  {"field_prompt", kText, "prompt", "The column that is masked", store<&PromptCompletionFormat::field_prompt>},
  {"field_completion", kText, "completion", "The column that is trained",
   store<&PromptCompletionFormat::field_completion>},
};

constexpr KeyOf<InstructionFormat> kInstructionKeys[] = {
  {"field_instruction", kText, "instruction", "The column for `{instruction}`",
   store<&InstructionFormat::field_instruction>},
  {"field_input", kText, "input", "The column for `{input}`", store<&InstructionFormat::field_input>},
  {"field_output", kText, "output", "The column that is trained", store<&InstructionFormat::field_output>},
  {"field_system", kText, "system", "The column for `{system}`", store<&InstructionFormat::field_system>},
  {"system_prompt", kText, "", "The system text of rows without that column", store<&InstructionFormat::system_prompt>},
  {"system_format", kText, "`{system}`", "How a system text starts the prompt",
   store<&InstructionFormat::system_format>},
  {"format", kText, "`{instruction} {input} `", "The prompt of a row with an input", store<&InstructionFormat::format>},
  {"no_input_format", kText, "`{instruction} `", "The prompt of other rows",
   store<&InstructionFormat::no_input_format>},
};

constexpr KeyOf<AnswerColumns> kChosenKeys[] = {
  {"field_chosen", kText, "chosen", "The column that holds the better answer", store<&AnswerColumns::field_chosen>},
  {"field_rejected", kText, "rejected", "The column that holds the worse answer", store<&AnswerColumns::field_rejected>},
};

constexpr KeyOf<AnswerColumns> kLabelKeys[] = {
  {"field_completion", kText, "completion", "For KTO, the column that holds the answer",
   store<&AnswerColumns::field_completion>},
  {"field_label", kText, "label", "For KTO, the column that says whether it is desirable",
   store<&AnswerColumns::field_label>},
};

constexpr KeyOf<TextPreferenceFormat> kPromptKeys[] = {
  {"field_prompt", kText, "prompt", "The column for `{prompt}`",
   [](S s, TextPreferenceFormat& f) { f.field_prompt = {s.text()}; }},
  {"field_system", kText, "system", "The column for `{system}`", store<&TextPreferenceFormat::field_system>},
  {"prompt_format", kText, "`{prompt}`", "The prompt", store<&TextPreferenceFormat::prompt_format>},
};

constexpr KeyOf<TextPreferenceFormat> kChosenFormatKeys[] = {
  {"chosen_format", kText, "`{chosen}`", "The better answer", store<&TextPreferenceFormat::chosen_format>},
  {"rejected_format", kText, "`{rejected}`", "The worse answer", store<&TextPreferenceFormat::rejected_format>},
};

constexpr KeyOf<TextPreferenceFormat> kLabelFormatKeys[] = {
  {"completion_format", kText, "`{completion}`", "For KTO, the answer", store<&TextPreferenceFormat::completion_format>},
};
// clang-format on

/// The keys of these tables, each name once.
template <const auto&... Tables>
std::vector<KeyFacts> facts_of_all() {
  std::vector<KeyFacts> all;
  const auto name_of_key = [](const KeyFacts& key) { return key.description.name; };
  for (const std::vector<KeyFacts>& table : {facts_of<Tables>()...}) {
    for (const KeyFacts& key : table) {
      if (std::ranges::count(all, name_of_key(key), name_of_key) == 0) all.push_back(key);
    }
  }
  return all;
}

constexpr ValueRule kType =
    mapping_of(
        facts_of_all<kInstructionKeys, kPromptKeys, kChosenKeys, kChosenFormatKeys, kLabelKeys, kLabelFormatKeys>)
        .or_words(kTypes);

constexpr KeyOf<DatasetOptions> noted(std::string_view name, std::string_view reason) {
  return {{{.name = name, .treatment = KeyTreatment::Noted, .text = reason}, kAny}, nullptr};
}

// clang-format off
constexpr KeyOf<DatasetOptions> kSourceKeys[] = {
  {"path", kText, "required", "A [file, pattern, folder or name on the Hub](data.md)",
   [](S s, DatasetOptions& d) { d.path = expand_home(s.text()); }},
  {"type", kType, "recognised",
   "The [shape of the rows](prompts.md), or with `rl` of the [preferences](preference.md#data): a name, or a mapping. With GRPO, also a [transform](grpo.md#data)"},
  {"split", kText, "train", "A name, optionally with a slice: `train[:20%]`", store<&DatasetOptions::split>},
  {"data_files", kAny, "", "The files to read, or a mapping from each split to its files", read_data_files},
  {"ds_type", word("json jsonl csv tsv xlsx text md parquet arrow"), "by extension", "The files' format",
   [](S s, DatasetOptions& d) { d.kind = kind_by_type(s.text()); }},
  {"encoding", kText, "UTF-8, or what a byte-order mark says",
   "The [encoding](data.md#encodings) of text files, by iconv's names, such as `windows-1252` or `shift_jis`", read_encoding},
  {"may_drop", kTexts, "", "The columns, roles and marks whose [loss](prompts.md#nothing-is-lost) you accept",
   [](S s, DatasetOptions& d) { d.may_drop = s.texts(); }},
  {"name", kTexts, "", "The subsets to read, or a workbook's sheets", [](S s, DatasetOptions& d) { d.names = s.texts(); }},
  {"revision", kText, "main", "A branch, tag or commit on the Hub", store<&DatasetOptions::revision>},
  {"shards", whole(1, 1e9), "1", "Read one of so many random shares of the rows",
   [](S s, DatasetOptions& d) { d.shards = s.integer_in(1, INT64_MAX); }},
  {"shards_idx", whole(0, 1e9), "0", "Which one",
   [](S s, DatasetOptions& d) { d.shards_idx = s.integer_in(0, d.shards - 1); }},
  noted("conversation", "`chat_template` says how a chat is written"),
  noted("preprocess_shards", "rows are tokenised a few at a time anyway"),
  noted("trust_remote_code", "Burnish reads files, and runs no script"),
};

constexpr KeyOf<TokenizerOverrides> kSpecialTokenKeys[] = {
  {"bos_token", kText, "", "Starts a sample", read_special_token},
  {"eos_token", kText, "", "Ends a sample", read_special_token},
  {"pad_token", kText, "", "Is saved with the tokenizer, for programs that pad", read_special_token},
  {"unk_token", kText, "", "Stands for unknown text", read_special_token},
  {"additional_special_tokens", kTexts, "", "Special tokens without a name",
   [](S s, TokenizerOverrides& t) { t.additional_special_tokens = s.texts(); }},
};
// clang-format on

/// The keys that an entry has only with some values of `type`.
struct TypeKeys {
  std::string_view types;
  std::string_view title;
  std::vector<KeyFacts> (*facts)();
};

constexpr TypeKeys kTypeKeys[] = {
    {"chat_template sharegpt columns chat_template.default chat_template.argilla chat_template.argilla_chat",
     "Keys of `type: chat_template`, `sharegpt` and `columns`", facts_of<kChatKeys>},
    {"chat_template.default chat_template.argilla chat_template.argilla_chat",
     "Further keys of `type: chat_template` with `rl`", facts_of<kChosenKeys>},
    {"columns", "Further keys of `type: columns`", facts_of<kColumnsKeys>},
    {"prompt_completion", "Keys of `type: prompt_completion`", facts_of<kPairKeys>},
    {"completion", "Keys of `type: completion`", facts_of<kCompletionKeys>}};

/// `roles_to_train: []`, or null. It is the one empty list that does not mean the default.
const Setting* find_cleared_roles(const Setting& entry) {
  const auto roles = std::ranges::find(entry.members(), "roles_to_train", &Setting::key);
  return roles != entry.members().end() && roles->form == Setting::Form::List && roles->is_unset() ? &*roles : nullptr;
}

void refuse_keys_of_other_types(const Setting& entry, std::string_view type) {
  for (const TypeKeys& keys : kTypeKeys) {
    const std::vector<std::string_view> types = split_words(keys.types);
    if (std::ranges::count(types, type) > 0) continue;
    for (const KeyFacts& key : keys.facts()) {
      const Setting* member = entry.find(key.description.name);
      if (member == nullptr || member->is_off()) continue;
      member->reject(fmt::format("counts only with `type: {}`; set that, or remove it", types.front()));
    }
  }
}

template <typename Format, size_t Count>
Format read_format_keys(const KeyOf<Format> (&table)[Count], const Setting& mapping, Format format = {}) {
  apply_keys(table, mapping, format);
  return format;
}

ChatFormat read_chat_format(const Setting& entry, std::string_view type) {
  ChatFormat chat;
  chat.chat_template = read_chat_template(entry);
  if (type == "sharegpt") chat.field_messages = "conversations";
  if (find_cleared_roles(entry) != nullptr) chat.roles_to_train.clear();
  return read_format_keys(kChatKeys, entry, std::move(chat));
}

ColumnsFormat read_columns_format(const Setting& entry) {
  for (const std::string_view key : {"user", "assistant"}) {
    if (entry.find(key) == nullptr)
      entry.reject(fmt::format("has `type: columns` but no `{0}`; add it, as in `{0}: \"{{Column Name}}\"`", key));
  }
  return read_format_keys(kColumnsKeys, entry, {.chat = read_chat_format(entry, "columns")});
}

TextPreferenceFormat read_preference_mapping(const Setting& type, const AnswerColumns& answers) {
  refuse_other_members(type, answers.is_paired ? facts_of_all<kPromptKeys, kChosenKeys, kChosenFormatKeys>()
                                               : facts_of_all<kPromptKeys, kLabelKeys, kLabelFormatKeys>());
  TextPreferenceFormat format = read_format_keys(kPromptKeys, type);
  format.answers = read_format_keys(kLabelKeys, type, read_format_keys(kChosenKeys, type, answers));
  return read_format_keys(kLabelFormatKeys, type, read_format_keys(kChosenFormatKeys, type, std::move(format)));
}

ChatPreferenceFormat read_preference_chat(const Setting& entry, std::string_view type, const AnswerColumns& answers) {
  ChatPreferenceFormat format;
  format.answers = read_format_keys(kChosenKeys, entry, answers);
  format.chat = read_chat_format(entry, type);
  format.has_whole_chats = type != "chat_template.default";
  if (const Setting* column = entry.find("field_messages"); column != nullptr && format.has_whole_chats)
    column->reject("counts only with `type: chat_template.default`; set that, or remove it");
  for (const std::string_view key : {"field_chosen", "field_rejected"}) {
    if (const Setting* column = entry.find(key); column != nullptr && !answers.is_paired)
      column->reject("does not go with `rl: kto`, which reads `completion` and `label`; remove it");
  }
  return format;
}

RowFormat read_preference_format(const Setting& entry, Method method) {
  AnswerColumns answers;
  answers.is_paired = method != Method::Kto;
  const Setting* type = entry.find("type");
  std::string name = type != nullptr ? type->scalar : "passthrough";
  if (name.find('.') == std::string::npos) name += ".default";
  const bool is_mapping = type != nullptr && type->form == Setting::Form::Mapping;
  if (!is_mapping && std::ranges::count(split_words(kTypes), name) == 0)
    type->reject("is for supervised training; with `rl`, use a type such as chat_template.default, or none");
  refuse_keys_of_other_types(entry, name);
  for (const std::string_view key : {"train_on_eos", "train_on_eot"}) {
    if (const Setting* ends = entry.find(key); ends != nullptr && ends->scalar == "all")
      ends->reject("is `all`, which would count the prompt's turn ends as part of the answer; with `rl`, use `turn`");
  }
  if (is_mapping) return read_preference_mapping(*type, answers);
  if (name == "passthrough.default") return AnyPreferenceFormat{answers};
  if (auto text = named_text_format(name, answers)) return std::move(*text);
  return read_preference_chat(entry, name, answers);
}

RowFormat read_format(const Setting& entry) {
  const Setting* type = entry.find("type");
  const std::string_view name = type != nullptr ? std::string_view(type->scalar) : "";
  if (name.find('.') != std::string_view::npos || name == "chatml" || name == "llama3" || name == "passthrough")
    type->reject("is a type of preference data; set `rl`, or use a type such as chat_template");
  refuse_keys_of_other_types(entry, name);
  if (type == nullptr) {
    if (const Setting* roles = find_cleared_roles(entry))
      roles->reject("counts only with `type: chat_template`; set that, or remove it");
    return AnyFormat{};
  }
  if (type->form == Setting::Form::Mapping) {
    refuse_other_members(*type, facts_of<kInstructionKeys>());
    return read_format_keys(kInstructionKeys, *type);
  }
  if (name.starts_with("alpaca")) return AlpacaFormat{name == "alpaca:phi"};
  if (name == "columns") return read_columns_format(entry);
  if (name == "completion") return read_format_keys(kCompletionKeys, entry);
  if (name == "prompt_completion") return read_format_keys(kPairKeys, entry);
  return read_chat_format(entry, name);
}

DatasetOptions read_dataset(Setting entry, Method method, bool is_for_evaluation) {
  std::erase_if(entry.children, [](const Setting& member) {
    return member.key == "type" && member.form == Setting::Form::Scalar && member.scalar.empty();
  });
  if (const Setting* old = entry.find("train_on_split"); old != nullptr && !old->is_off())
    old->reject("is not a known key; did you mean `split`?");
  DatasetOptions dataset;
  dataset.is_for_evaluation = is_for_evaluation;
  dataset.source = entry.place;
  if (const Setting* type = entry.find("type");
      method == Method::Grpo && type != nullptr && type->scalar.find('.') != std::string::npos) {
    if (std::ranges::count(split_words(kTypes), type->scalar) > 0)
      type->reject(
          "is a type of preference data, but GRPO needs only prompts; use a type such as chat_template, or none");
    dataset.transform = type->scalar;
    std::erase_if(entry.children, [](const Setting& member) { return member.key == "type"; });
  }
  apply_keys(kSourceKeys, entry, dataset);
  refuse_other_members(entry, dataset_key_facts());
  const bool has_ratings = PreferenceOptions{.method = method}.has_rated_answers();
  dataset.format = has_ratings ? read_preference_format(entry, method) : read_format(entry);
  if (entry.find("path") == nullptr) entry.reject("has no `path`; add one, such as `path: data.jsonl`");
  if (dataset.data_files.empty()) dataset.card = read_dataset_card(dataset.path);
  return dataset;
}

std::vector<DatasetOptions> read_entries(const Setting& list, Method method, bool is_for_evaluation) {
  std::vector<DatasetOptions> datasets;
  Faults faults;
  for (const Setting& entry : list.items())
    faults.passes([&] { datasets.push_back(read_dataset(entry, method, is_for_evaluation)); });
  faults.refuse_any();
  return datasets;
}

KeySection section_of(std::string_view title, const std::vector<KeyFacts>& facts) {
  KeySection section{.title = title};
  for (const KeyFacts& key : facts) section.keys.push_back(key.description);
  return section;
}

TemplateSource read_jinja(const Setting& jinja) {
  const std::string& text = jinja.text();
  if (text.find('{') != std::string::npos) return {.name = jinja.place + ": " + jinja.path, .text = text};
  const std::string path = expand_home(text);
  if (!path_exists(path)) jinja.reject("is neither a template nor a file; check the path");
  return {.name = path, .text = read_text_file(path)};
}

}  // namespace

std::vector<KeyFacts> dataset_key_facts() {
  std::vector<KeyFacts> facts = facts_of<kSourceKeys>();
  for (const TypeKeys& keys : kTypeKeys) std::ranges::copy(keys.facts(), std::back_inserter(facts));
  return facts;
}

std::vector<KeyFacts> special_token_facts() { return facts_of<kSpecialTokenKeys>(); }

std::vector<KeySection> dataset_key_sections() {
  std::vector<KeySection> sections = {section_of("Keys of every data set", facts_of<kSourceKeys>())};
  for (const TypeKeys& keys : kTypeKeys) sections.push_back(section_of(keys.title, keys.facts()));
  sections.push_back(section_of("Keys inside a `type` mapping", facts_of<kInstructionKeys>()));
  sections.push_back(
      section_of("Keys inside a `type` mapping with `rl`",
                 facts_of_all<kPromptKeys, kChosenKeys, kChosenFormatKeys, kLabelKeys, kLabelFormatKeys>()));
  sections.push_back(section_of("Keys inside `trl`", trl_key_facts()));
  return sections;
}

std::vector<DatasetOptions> read_datasets(const Setting& list, Method method) {
  return read_entries(list, method, false);
}

std::vector<DatasetOptions> read_test_datasets(const Setting& list, Method method) {
  return read_entries(list, method, true);
}

std::optional<TemplateSource> read_chat_template(const Setting& mapping) {
  const Setting* name = mapping.find("chat_template");
  if (const Setting* jinja = mapping.find("chat_template_jinja")) {
    if (name != nullptr && name->text() != "jinja") name->reject("contradicts `chat_template_jinja`; remove one");
    return read_jinja(*jinja);
  }
  if (name == nullptr || name->text() == "tokenizer_default") return std::nullopt;
  if (name->text() == "jinja") name->reject("is `jinja`, so add the template as `chat_template_jinja`");
  const bool is_fallback = name->text().starts_with(kFallbackPrefix);
  const std::string built_in = name->text().substr(is_fallback ? kFallbackPrefix.size() : 0);
  if (const auto text = named_chat_template(built_in)) {
    return TemplateSource{.name = "the template " + built_in, .text = std::string(*text), .is_fallback = is_fallback};
  }
  std::string names;
  for (const std::string_view known : chat_template_names()) names += fmt::format("{}, ", known);
  name->reject(
      fmt::format("is `{}`, which is not built in; use tokenizer_default for the model's own format, or {}or jinja",
                  name->text(), names));
}

void read_special_tokens(const Setting& mapping, TokenizerOverrides& overrides) {
  overrides.source = mapping.place;
  refuse_other_members(mapping, special_token_facts());
  apply_keys(kSpecialTokenKeys, mapping, overrides);
}

ExcessLength read_excess_length(const Setting& setting) {
  const std::string& word = setting.text();
  if (word == "drop") return ExcessLength::Drop;
  return word == "truncate" ? ExcessLength::Truncate : ExcessLength::Raise;
}

}  // namespace burnish
