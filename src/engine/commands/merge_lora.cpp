#include "burnish/commands.h"
#include "core/error.h"

namespace burnish {

MergeResult merge_lora(const ConfigSource& /*source*/, Observer& /*observer*/) {
  refuse("merge-lora is not built yet");
}

}  // namespace burnish
