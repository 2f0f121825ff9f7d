#include "burnish/model.h"
#include "families/fields.h"
#include "platform/files.h"
#include "results/record.h"
#include "weights/peft_adapter.h"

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
