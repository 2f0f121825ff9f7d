// The readers of vision towers, for Family::read_tower.
#pragma once

#include "families/family.h"

namespace burnish {

TowerSpec read_qwen3_vl_tower(const JsonField& config, const DecoderSpec& decoder);
TowerSpec read_qwen3_5_tower(const JsonField& config, const DecoderSpec& decoder);
TowerSpec read_gemma3_tower(const JsonField& config, const DecoderSpec& decoder);
TowerSpec read_gemma4_tower(const JsonField& config, const DecoderSpec& decoder);
TowerSpec read_gemma4_unified_tower(const JsonField& config, const DecoderSpec& decoder);

}  // namespace burnish
