// A PEFT adapter as changes to a checkpoint's tensors, whichever part of the model they belong to.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/notify.h"
#include "io/safetensors.h"
#include "weights/model_config.h"

namespace burnish {

/// The tensor becomes (`replacement`, or else itself) + scale * B A. With `magnitudes`, each row is then scaled to that
/// norm.
struct TensorChange {
  const StoredTensor* replacement = nullptr;
  const StoredTensor* a = nullptr;  ///< [rank, inputs]; null exactly if `b` is.
  const StoredTensor* b = nullptr;  ///< [outputs, rank].
  float scale = 0;
  const StoredTensor* magnitudes = nullptr;
  const StoredTensor* token_rows = nullptr;  ///< These replace the rows of `tokens`.
  std::vector<int32_t> tokens;
  int64_t experts = 1;  ///< With more, `a` and `b` hold as many adapters, in PEFT's layout.
};

struct PeftChanges {
  Safetensors file;
  std::map<std::string, TensorChange> by_tensor;  ///< By plain_name.
  std::map<Site, TensorChange> of_experts;
};

/// Throws an InputError unless the adapter is LoRA or DoRA, with saved modules or without, and holds all that its
/// config calls for in the text model.
PeftChanges read_peft_changes(const std::filesystem::path& folder, const ModelConfig& model, const Notify& notify);

}  // namespace burnish
