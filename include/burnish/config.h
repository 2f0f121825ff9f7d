#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

/// Replaces one setting of a config file.
struct Override {
  std::string key;    ///< "learning_rate", or a nested key such as "special_tokens.pad_token" or "datasets.0.path".
  std::string value;  ///< Text; a YAML list or mapping if it starts with [ or {. Empty to unset the key.
};

/// An Axolotl YAML file and the changes to it.
struct ConfigSource {
  std::filesystem::path file;
  std::vector<Override> overrides;
  /// YAML or JSON to read instead of the file, whose name then serves only in messages.
  std::optional<std::string> text{};
  std::string overrides_place = "command line";  ///< What messages call the overrides.
};

enum class KeyTreatment : uint8_t {
  Honoured,
  Noted,    ///< Accepted with a notice. It does not change what is trained.
  Refused,  ///< An error, unless it is blank, false or at its default.
};

struct KeyDescription {
  std::string_view name;
  KeyTreatment treatment = KeyTreatment::Honoured;
  bool is_flag = false;  ///< Its value is true or false.
  std::string_view default_value;
  std::string_view text;  ///< What an honoured key means, or why another is not honoured.
};

/// Every top-level key that Burnish knows. Keys that share a text are adjacent.
std::vector<KeyDescription> config_keys();

struct KeySection {
  std::string_view title;
  std::vector<KeyDescription> keys;
};

/// The keys of an entry of `datasets`: those of every entry, and then those of each `type`. Last, those of `trl`.
std::vector<KeySection> dataset_key_sections();

/// The key's text without its Markdown links.
std::string plain_text(const KeyDescription& key);

/// A JSON schema of a config, for editors.
std::string config_json_schema();

}  // namespace burnish
