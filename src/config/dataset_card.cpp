#include "config/dataset_card.h"

#include <string>

#include "config/yaml.h"
#include "io/text_decoding.h"
#include "platform/files.h"

namespace burnish {

Json read_dataset_card(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "README.md";
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return {};
  std::string text = read_file(path);  // Not decoded without a mark: the prose below the card may be in any encoding.
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = read_text_file(path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  const size_t end = text.find("\n---");
  const bool has_configs = text.starts_with("---") && end != std::string::npos && text.find("\nconfigs:") < end;
  return has_configs ? parse_yaml(text.substr(0, end + 1), path.string()).json() : Json();
}

}  // namespace burnish
