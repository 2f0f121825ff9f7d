#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/config.h"

namespace burnish::cli {

struct Option {
  std::string_view name;   ///< With underscores, like a config key.
  std::string_view value;  ///< What the help calls its value; empty for a switch.
  std::string_view help;
  bool repeats = false;
};

/// The words after the verb. Any option that is not the verb's own overrides the config key of its name.
class Arguments {
 public:
  Arguments(std::span<const std::string> words, std::span<const Option> options);

  /// The verb's own options.
  bool is_on(std::string_view name) const;
  std::optional<std::string> text(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  std::string required_text(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  double number(std::string_view name, double fallback) const;

  /// The words that are not options, and the options that are not the verb's own.
  std::span<const std::string> operands() const { return files_; }
  const std::vector<Override>& overrides() const { return overrides_; }

  /// For a verb that takes a config.
  ConfigSource config() const;
  /// For a verb that takes one word, such as a "path", and no overrides.
  std::string operand(std::string_view kind) const;
  /// For a verb that takes neither: refuses a file or an override.
  void refuse_config() const;

 private:
  std::vector<std::string> files_;
  std::vector<Override> own_;
  std::vector<Override> overrides_;
};

/// "lora-r" as "lora_r".
std::string with_underscores(std::string_view name);

/// "lora_r" as "--lora-r".
std::string as_option(std::string_view name);

}  // namespace burnish::cli
