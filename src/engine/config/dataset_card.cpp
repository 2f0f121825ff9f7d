#include "engine/config/dataset_card.h"

#include <string>

#include "engine/config/yaml.h"
#include "io/files.h"

namespace burnish {

Json read_dataset_card(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "README.md";
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return {};
  const std::string text = read_file(path);
  const size_t end = text.find("\n---");
  const bool has_configs = text.starts_with("---") && end != std::string::npos && text.find("\nconfigs:") < end;
  return has_configs ? parse_yaml(text.substr(0, end + 1), path.string()).json() : Json();
}

}  // namespace burnish
