#include <array>

#include "families/family.h"

namespace burnish {

// One line for each family, in the order in which messages list them.
// clang-format off
#define BURNISH_FAMILIES(family) \
  family(kLlama)                 \
  family(kMistral)               \
  family(kQwen2)                 \
  family(kQwen3)                 \
  family(kQwen3Moe)              \
  family(kQwen3VlText)           \
  family(kQwen3Vl)               \
  family(kQwen3VlMoeText)        \
  family(kQwen3VlMoe)            \
  family(kQwen35Text)            \
  family(kQwen35)                \
  family(kQwen35MoeText)         \
  family(kQwen35Moe)             \
  family(kSmolLm3)               \
  family(kMixtral)               \
  family(kOlmo3)                 \
  family(kMinistral3)            \
  family(kMistral3)              \
  family(kGranite)               \
  family(kGptOss)                \
  family(kPhi3)                  \
  family(kGemma3Text)            \
  family(kGemma3)                \
  family(kGemma4Text)            \
  family(kGemma4)                \
  family(kGemma4UnifiedText)     \
  family(kGemma4Unified)         \
  family(kLfm2)                  \
  family(kLfm2Moe)               \
  family(kGlm4MoeLite)
// clang-format on

#define BURNISH_DECLARE(name) extern const Family name;
BURNISH_FAMILIES(BURNISH_DECLARE)

std::span<const Family* const> families() {
#define BURNISH_LIST(name) &(name),
  static constexpr std::array kAll = {BURNISH_FAMILIES(BURNISH_LIST)};
  return kAll;
}

}  // namespace burnish
