#include "completion.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "burnish/error.h"
#include "verbs.h"

namespace burnish::cli {
namespace {

struct Word {
  std::string option;  ///< "--lora-r".
  std::string help;
  bool takes_value = false;
  std::string choices;  ///< With spaces between them. If there are none, the value is completed as a file.
};

/// An option's value is a placeholder in capitals, or else its choices, as in "all|attention".
std::string choices_in(std::string_view value) {
  if (value.empty() || value.front() < 'a') return {};
  std::string choices(value);
  std::ranges::replace(choices, '|', ' ');
  return choices;
}

std::vector<Word> own_options(const Verb& verb) {
  std::vector<Word> words = {{"--help", "Describe this command"}};
  for (const Option& option : verb.options)
    words.push_back(
        {as_option(option.name), std::string(option.help), !option.value.empty(), choices_in(option.value)});
  return words;
}

std::vector<Word> key_options() {
  std::vector<Word> words;
  for (const KeyDescription& key : config_keys()) {
    if (key.treatment != KeyTreatment::Honoured) continue;
    words.push_back({as_option(key.name), plain_text(key), !key.is_flag});
    if (key.is_flag) words.push_back({as_option(fmt::format("no_{}", key.name)), "Set it to false"});
  }
  return words;
}

std::string joined(const auto& items, const auto& spell) {
  std::string text;
  for (const auto& item : items) text += spell(item);
  return text;
}

std::string escaped(std::string_view text, std::string_view special) {
  return joined(text,
                [&](char c) { return (special.find(c) == std::string_view::npos ? "" : "\\") + std::string(1, c); });
}

std::string quoted_for_zsh(std::string_view text) {
  return "'" + joined(text, [](char c) { return c == '\'' ? R"('\'')" : std::string(1, c); }) + "'";
}

std::string bash_script() {
  const auto names = [](const std::vector<Word>& words) {
    return joined(words, [](const Word& word) { return " " + word.option; });
  };
  std::string options;
  std::string values;
  for (const Verb& verb : verbs()) {
    options += fmt::format("      {}) words=\"{}{}\" ;;\n", verb.name, names(own_options(verb)),
                           verb.takes_keys() ? " $keys" : "");
    if (const std::string choices = choices_in(verb.operand); !choices.empty())
      values += fmt::format("      '{0} {0}') words='{1}' ;;\n", verb.name, choices);
    for (const Word& word : own_options(verb)) {
      if (!word.choices.empty())
        values += fmt::format("      '{} {}') words='{}' ;;\n", verb.name, word.option, word.choices);
    }
  }
  return fmt::format(R"(_burnish() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} verb=${{COMP_WORDS[1]//_/-}} words=
  local keys='{}'
  if ((COMP_CWORD == 1)); then
    words='--help --version{}'
  elif [[ $word == -* ]]; then
    case $verb in
{}    esac
  else
    case "$verb ${{COMP_WORDS[COMP_CWORD - 1]}}" in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _burnish burnish
)",
                     names(key_options()),
                     joined(verbs(), [](const Verb& verb) { return fmt::format(" {}", verb.name); }), options, values);
}

std::string zsh_script() {
  const auto specs = [](const std::vector<Word>& words) {
    return joined(words, [](const Word& word) {
      const std::string value = word.choices.empty() ? ":value:_files" : ":value:(" + word.choices + ")";
      return " \\\n      " + quoted_for_zsh(fmt::format("{}{}[{}]{}", word.option, word.takes_value ? "=" : "",
                                                        escaped(word.help, "[]\\"), word.takes_value ? value : ""));
    });
  };
  const auto describe = [](const Verb& verb) {
    return "\n    " + quoted_for_zsh(fmt::format("{}:{}", verb.name, verb.summary));
  };
  const auto arguments = [&](const Verb& verb) {
    const std::string choices = choices_in(verb.operand);
    return fmt::format("    {}) _arguments '{}'{}{} ;;\n", verb.name,
                       choices.empty() ? "*:file:_files" : "1:value:(" + choices + ")",
                       verb.takes_keys() ? " $keys" : "", specs(own_options(verb)));
  };
  return fmt::format(R"(#compdef burnish
_burnish() {{
  local -a verbs=({})
  local -a keys=({})
  if ((CURRENT == 2)); then
    _describe command verbs
    return
  fi
  shift words
  ((CURRENT--))
  case ${{words[1]//_/-}} in
{}  esac
}}
if [[ $funcstack[1] == _burnish ]]; then _burnish "$@"; else compdef _burnish burnish; fi
)",
                     joined(verbs(), describe), specs(key_options()), joined(verbs(), arguments));
}

std::string fish_script() {
  const auto options = [](std::string_view after, const std::vector<Word>& words) {
    return joined(words, [&](const Word& word) {
      const std::string value = word.choices.empty() ? " -r" : " -x -a '" + word.choices + "'";
      return fmt::format("complete -c burnish -n '__fish_seen_subcommand_from {}' -l {}{} -d '{}'\n", after,
                         word.option.substr(2), word.takes_value ? value : "", escaped(word.help, "'\\"));
    });
  };
  std::string script;
  std::string with_keys;
  for (const Verb& verb : verbs()) {
    script += fmt::format("complete -c burnish -n __fish_use_subcommand -f -a {} -d '{}'\n", verb.name,
                          escaped(verb.summary, "'\\"));
    if (const std::string choices = choices_in(verb.operand); !choices.empty())
      script += fmt::format("complete -c burnish -n '__fish_seen_subcommand_from {}' -f -a '{}'\n", verb.name, choices);
    script += options(verb.name, own_options(verb));
    if (verb.takes_keys()) with_keys += fmt::format("{} ", verb.name);
  }
  return script + options(with_keys, key_options());
}

}  // namespace

std::string completion_script(std::string_view shell) {
  if (shell == "bash") return bash_script();
  if (shell == "zsh") return zsh_script();
  if (shell == "fish") return fish_script();
  throw InputError(fmt::format("there is no completion for `{}`; choose bash, zsh or fish", shell));
}

}  // namespace burnish::cli
