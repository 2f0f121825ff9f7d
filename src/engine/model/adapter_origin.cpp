#include "burnish/model.h"
#include "engine/result/record.h"
#include "families/fields.h"
#include "families/peft_adapter.h"
#include "io/files.h"

namespace burnish {

std::optional<AdapterOrigin> origin_of_adapter(const std::filesystem::path& folder) {
  const std::string file = saved_file(folder, kAdapterConfigFile);
  if (!path_exists(file)) return std::nullopt;
  const Json json = read_json_file(file);
  const JsonField config(json, file);
  AdapterOrigin origin{.base_model = config["base_model_name_or_path"].string(),
                       .revision = config["revision"].string_or("")};
  if (const std::optional<ResultRecord> record = record_in(folder)) origin.bits = record->quantization.bits;
  return origin;
}

}  // namespace burnish
