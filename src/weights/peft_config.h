// PEFT's adapter_config.json.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "core/notify.h"
#include "families/tensor_names.h"
#include "weights/lora.h"

namespace burnish {

/// The model that an adapter was trained on, as the user named it.
struct BaseModelName {
  std::string name;
  std::string revision;  ///< May be empty.
};

/// The adapters that PEFT would build on the decoder, if its modules were named by `layout`. Refuses PEFT's variants
/// of LoRA but DoRA, and anything else that would make the result differ from PEFT's.
Lora parse_peft_config(const JsonField& config, const DecoderSpec& decoder, const NameLayout& layout,
                       const Notify& notify);

/// The same for a file, in which the tensors say which of the tower's projections have adapters. If the file has only
/// those and the decoder has no tower, the result has no modules.
Lora parse_peft_config(const JsonField& config, const DecoderSpec& decoder, const Safetensors& file,
                       const Notify& notify);

/// The rows that its `trainable_token_indices` need.
int64_t vocabulary_needed(const JsonField& config);

/// Gives the rank and scale of the adapter on any module, by its name.
using PeftSizes = std::function<AdapterSpec(std::string_view module)>;

/// The config's document must outlive the result.
PeftSizes read_peft_sizes(const JsonField& config);

/// The same scales without rsLoRA, whose flag some servers ignore: alpha / sqrt(r) = alpha * sqrt(r) / r.
Lora with_plain_scale(Lora lora);

/// Holds only fields that old releases of PEFT know too, and targets exactly the adapter's modules.
Json make_peft_config(const Lora& trained, const ModelConfig& model, const BaseModelName& base);

}  // namespace burnish
