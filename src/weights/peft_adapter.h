// A folder with adapter_config.json and adapter_model.safetensors, as PEFT reads and writes it.
#pragma once

#include <filesystem>

#include "core/notify.h"
#include "platform/saving.h"
#include "weights/peft_config.h"
#include "weights/stored_parameters.h"

namespace burnish {

inline constexpr std::string_view kAdapterConfigFile = "adapter_config.json";
inline constexpr std::string_view kAdapterFile = "adapter_model.safetensors";

/// The base that the folder's adapter names. The name is empty if it names none.
BaseModelName base_of_adapter(const std::filesystem::path& folder);

/// A parameter's values or gradients, row by row, in the order that files store them. Only the experts' B differs.
std::vector<float> in_peft_order(const DecoderSpec& decoder, const Parameter& parameter, std::vector<float> values);

/// Throws an InputError if the folder lacks either file.
Safetensors open_adapter_tensors(const std::filesystem::path& folder);

/// One more than the last token whose row the folder's adapter trains alone, or 0.
int64_t adapter_vocabulary(const std::filesystem::path& folder);

/// The name of a tensor with which an adapter changes what the vision tower computes, or null.
const std::string* find_change_to_tower(const Safetensors& adapter);

/// A saved adapter, known to fit the model and to hold exactly what its own config calls for.
class PeftAdapter {
 public:
  /// Throws an InputError otherwise. The vision tower's tensors are skipped unless the decoder has it.
  PeftAdapter(const std::filesystem::path& folder, const ModelConfig& model, const Notify& notify);

  const Lora& lora() const { return lora_; }

  /// Throws an InputError if saving it again would lose something.
  void check_can_be_trained() const;

  /// Writes the adapters of a Decoder that was built as `lora().applied_to` says. It may train more tokens' rows, after
  /// these.
  void load(const Parameters& parameters, Backend& backend) const;

 private:
  DecoderSpec decoder_;
  StoredParameters stored_;
  Lora lora_;
};

/// Adds the two files, with the adapters' current values in fp32.
void add_peft_adapter(FileSet& files, const ModelConfig& model, const BaseModelName& base, const Lora& lora,
                      const Parameters& parameters, Backend& backend);

}  // namespace burnish
