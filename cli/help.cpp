#include "help.h"

#include <fmt/core.h>

#include "burnish/commands.h"

namespace burnish::cli {
namespace {

/// One row for each reason.
std::string table_by_reason(KeyTreatment treatment) {
  std::string table = "| Why | Keys |\n|---|---";
  std::string_view reason;
  for (const KeyDescription& key : config_keys()) {
    if (key.treatment != treatment) continue;
    table += key.text == reason ? ", " : fmt::format("{}|\n| {} | ", reason.empty() ? "" : " ", key.text);
    table += fmt::format("`{}`", key.name);
    if (!key.default_value.empty()) table += fmt::format(" (unless {})", key.default_value);
    reason = key.text;
  }
  return table + " |\n";
}

std::string table_of_honoured(std::string_view title, const std::vector<KeyDescription>& keys) {
  std::string table = fmt::format("## {}\n\n| Key | Default | Meaning |\n|---|---|---|\n", title);
  for (const KeyDescription& key : keys) {
    if (key.treatment == KeyTreatment::Honoured)
      table += fmt::format("| `{}` | {} | {} |\n", key.name, key.default_value, key.text);
  }
  return table;
}

std::string keys_as_options() {
  std::string list = "\nThe keys that are honoured, with their defaults:\n\n";
  for (const KeyDescription& key : config_keys()) {
    if (key.treatment != KeyTreatment::Honoured) continue;
    list += fmt::format("  {:<34}{}", as_option(key.name), plain_text(key));
    list += key.default_value.empty() ? "\n" : fmt::format(" ({})\n", key.default_value);
  }
  return list;
}

}  // namespace

std::string program_help() {
  std::string help =
      fmt::format("Burnish {} fine-tunes language models.\n\nUsage: burnish COMMAND [CONFIG] [OPTIONS]\n\n", version());
  for (const Verb& verb : verbs()) help += fmt::format("  {:<12}{}\n", verb.name, verb.summary);
  return help + R"(
CONFIG is an Axolotl YAML file. `burnish COMMAND --help` lists a command's options. For example:

  burnish init HuggingFaceTB/SmolLM2-135M-Instruct chats.jsonl
  burnish train burnish.yml --num-epochs 1
  burnish inference burnish.yml --compare --prompt "Who are you?"
  burnish export burnish.yml --format gguf --quantization q4_k_m
)";
}

std::string verb_help(const Verb& verb) {
  std::string help = fmt::format("{}.\n\nUsage: burnish {}{}{} [OPTIONS]\n\n", verb.summary, verb.name,
                                 verb.operand.empty() ? "" : " ", verb.operand);
  const auto add = [&](const std::string& option, std::string_view text) {
    help += fmt::format("  {:<27}{}{}\n", option, option.size() > 27 ? fmt::format("\n{:30}", "") : " ", text);
  };
  for (const Option& option : verb.options)
    add(fmt::format("{} {}", as_option(option.name), option.value), option.help);
  if (verb.takes_keys()) {
    add("--KEY VALUE", "Override a key of the config, as in --learning-rate 1e-4; `burnish keys` lists them");
    add("--KEY, --no-KEY", "Set a key to true or false");
    add("--KEY=", "Unset a key");
  }
  return verb.name == "train" ? help + keys_as_options() : help;
}

std::string keys_as_markdown() {
  std::string page = table_of_honoured("Honoured keys", config_keys());
  for (const KeySection& section : dataset_key_sections())
    page += "\n" + table_of_honoured(section.title, section.keys);
  page += "\n## Keys accepted with a notice\n\nThese do not change what is trained.\n\n";
  page += table_by_reason(KeyTreatment::Noted);
  page += "\n## Refused keys\n\nEach is an error unless it is blank or false.\n\n";
  return page + table_by_reason(KeyTreatment::Refused);
}

}  // namespace burnish::cli
