// A PEFT adapter as changes to a checkpoint's tensors, whichever part of the model they belong to.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/notify.h"
#include "families/model_config.h"
#include "io/safetensors.h"

namespace burnish {

/// The tensor becomes (`replacement`, or else itself) + scale * B A.
struct TensorChange {
  const StoredTensor* replacement = nullptr;
  const StoredTensor* a = nullptr;  ///< [rank, inputs]; null exactly if `b` is.
  const StoredTensor* b = nullptr;  ///< [outputs, rank].
  float scale = 0;
};

struct PeftChanges {
  Safetensors file;
  std::map<std::string, TensorChange> by_tensor;  ///< By plain_name.
};

/// Throws an InputError unless the adapter is plain LoRA, with saved modules or without, and holds all that its config
/// calls for in the text model.
PeftChanges read_peft_changes(const std::filesystem::path& folder, const ModelConfig& model, const Notify& notify);

}  // namespace burnish
