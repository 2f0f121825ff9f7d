#include "burnish/commands.h"
#include "commands/shipment.h"
#include "core/error.h"
#include "results/making_way.h"

namespace burnish {

MergeResult merge_lora(const ConfigSource& source, Observer& observer, const std::filesystem::path& folder_or_none) {
  Shipment shipment(source, observer);
  const RunConfig& config = shipment.config();
  if (!shipment.is_adapter()) {
    refuse("{}: is a whole model, so there is nothing to merge; to merge an adapter, set `lora_model_dir`",
           config.base_model);
  }
  observer.on_status("Merging " + shipment.source().description());
  return shipment.merge_into(folder_or_none.empty() ? config.output_dir / kMergedFolder : folder_or_none);
}

}  // namespace burnish
