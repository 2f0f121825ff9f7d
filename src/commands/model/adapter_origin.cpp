#include "burnish/model.h"
#include "core/error.h"
#include "platform/files.h"
#include "results/record.h"
#include "weights/peft_adapter.h"

namespace burnish {

std::optional<AdapterOrigin> origin_of_adapter(const std::filesystem::path& folder) {
  const std::string file = saved_file(folder, kAdapterConfigFile);
  if (!path_exists(file)) return std::nullopt;
  const BaseModelName base = base_of_adapter(folder);
  if (base.name.empty()) refuse("{}: `base_model_name_or_path` is missing; add the base's name there", file);
  AdapterOrigin origin{.base_model = base.name, .revision = base.revision};
  if (const std::optional<ResultRecord> record = record_in(folder)) origin.bits = record->quantization.bits;
  return origin;
}

}  // namespace burnish
