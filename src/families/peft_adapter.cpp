#include "families/peft_adapter.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "families/fields.h"
#include "nn/decoder.h"

namespace burnish {
namespace {

constexpr std::string_view kTensorFile = "adapter_model.safetensors";

void check_is_finite(const StoredTensor& tensor, std::string_view name) {
  read_rows(tensor, DType::F32, [&](const void* values, int64_t /*first*/, int64_t count) {
    std::vector<float> aligned(count * tensor.shape.back());
    std::memcpy(aligned.data(), values, aligned.size() * sizeof(float));
    if (std::ranges::all_of(aligned, [](float value) { return std::isfinite(value); })) return;
    refuse("{}: tensor `{}` holds NaN or infinity; use an earlier checkpoint", tensor.file, name);
  });
}

}  // namespace

Safetensors open_adapter_tensors(const std::filesystem::path& folder) {
  for (const std::string_view name : {kAdapterConfigFile, kTensorFile}) {
    if (path_exists(saved_file(folder, name))) continue;
    refuse("{}: has no {}; {}", folder.string(), name,
           name == kTensorFile && path_exists(folder / "adapter_model.bin")
               ? "Burnish does not read adapter_model.bin, so save the adapter again as safetensors"
               : "give the folder of a PEFT adapter");
  }
  return Safetensors::open_file(saved_file(folder, kTensorFile));
}

PeftAdapter::PeftAdapter(const std::filesystem::path& folder, const ModelConfig& model, const Notify& notify)
    : stored_(open_adapter_tensors(folder), fmt::format("{} on this base model", kAdapterConfigFile)) {
  const std::string config_path = saved_file(folder, kAdapterConfigFile);
  const Json config = read_json_file(config_path);
  lora_ = parse_peft_config(JsonField(config, config_path), model.decoder, stored_.layout(), notify);

  for (const Parameter& parameter : list_parameters(lora_.applied_to(model.decoder))) {
    if (!parameter.gradient) continue;
    const std::string name = adapter_tensor_name(model.decoder, parameter, stored_.layout());
    check_is_finite(stored_.match(parameter, name), name);
  }
  stored_.refuse_the_rest(is_vision_tensor);
  const auto skipped =
      std::ranges::count_if(stored_.file().tensors(), [](const auto& entry) { return is_vision_tensor(entry.first); });
  if (skipped > 0) {
    notify(fmt::format("{}: {} tensors adapt the vision tower; they are neither trained nor saved",
                       stored_.file().source(), skipped));
  }
}

void PeftAdapter::load(const Parameters& parameters, Backend& backend) const {
  for (const Parameter& parameter : parameters.all()) {
    const bool is_lora = parameter.role == Role::LoraA || parameter.role == Role::LoraB;
    if (is_lora || lora_.saved.contains(parameter.site.part)) stored_.upload(parameter, backend);
  }
}

void add_peft_adapter(FileSet& files, const ModelConfig& model, const BaseModelName& base, const Lora& lora,
                      const Parameters& parameters, Backend& backend) {
  std::vector<TensorToWrite> tensors;
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.gradient) continue;
    const auto write_values = [&backend, value = parameter.value](OutputFile& file) {
      write_rows(file, value, DType::F32, backend);
    };
    tensors.push_back({.name = adapter_tensor_name(model.decoder, parameter, current_layout(model.multimodal)),
                       .dtype = parameter.value.dtype,
                       .shape = stored_shape(parameter),
                       .write_values = write_values});
  }
  if (tensors.size() != 2 * lora.modules.size() + lora.saved.size())
    fail("the adapter's config does not describe what was trained");
  files.add(kTensorFile, [&](OutputFile& file) { write_safetensors(file, tensors); });
  files.add(kAdapterConfigFile, make_peft_config(lora, model, base).dump(2) + '\n');
}

}  // namespace burnish
