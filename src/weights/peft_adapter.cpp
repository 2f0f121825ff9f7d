#include "weights/peft_adapter.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "families/fields.h"
#include "nn/decoder.h"

namespace burnish {
namespace {

void check_is_finite(const StoredTensor& tensor, std::string_view name) {
  read_rows(tensor, DType::F32, [&](const void* values, int64_t /*first*/, int64_t count) {
    std::vector<float> aligned(count * tensor.shape.back());
    std::memcpy(aligned.data(), values, aligned.size() * sizeof(float));
    if (std::ranges::all_of(aligned, [](float value) { return std::isfinite(value); })) return;
    refuse("{}: tensor `{}` holds NaN or infinity; use an earlier checkpoint", tensor.file, name);
  });
}

/// A run on text alone leaves the towers' B at zero, and then their A and magnitudes change nothing.
bool changes_a_tower(const std::string& name, const StoredTensor& tensor) {
  const bool follows_b = name.find(".lora_A.") != std::string::npos || name.find("magnitude") != std::string::npos;
  return is_vision_tensor(name) && !follows_b &&
         std::ranges::any_of(tensor.bytes, [](std::byte byte) { return byte != std::byte{0}; });
}

bool is_experts_b(const Parameter& parameter) {
  return parameter.role == Role::LoraB && parameter.site.is_of_experts();
}

/// Calls visit(index in the parameter, index in PEFT's tensor) for each value of the experts' B.
template <typename Visit>
void for_each_in_b(const DecoderSpec& decoder, const Parameter& b, Visit visit) {
  const int64_t experts = decoder.projection_at(b.site).experts;
  const int64_t ranks = b.value.rows / experts;
  for (int64_t row = 0, index = 0; row < b.value.rows; ++row) {
    for (int64_t output = 0; output < b.value.columns; ++output)
      visit(index++, index_in_peft_b(experts, ranks, row / ranks, row % ranks, output));
  }
}

void upload_experts_b(const DecoderSpec& decoder, const StoredTensor& stored, const Parameter& b, Backend& backend) {
  std::vector<float> theirs(b.value.size());
  std::vector<float> ours(theirs.size());
  convert_values(stored.bytes.data(), stored.dtype.value(), theirs.data(), DType::F32, b.value.size());
  for_each_in_b(decoder, b, [&](int64_t our, int64_t their) { ours[our] = theirs[their]; });
  backend.upload(ours.data(), b.value);
}

void write_experts_b(const DecoderSpec& decoder, const Parameter& b, Backend& backend, OutputFile& file) {
  std::vector<float> ours(b.value.size());
  backend.download(b.value, ours.data());
  const std::vector<float> theirs = in_peft_order(decoder, b, std::move(ours));
  file.write({reinterpret_cast<const char*>(theirs.data()), theirs.size() * sizeof(float)});
}

}  // namespace

std::vector<float> in_peft_order(const DecoderSpec& decoder, const Parameter& parameter, std::vector<float> values) {
  if (!is_experts_b(parameter)) return values;
  std::vector<float> theirs(values.size());
  for_each_in_b(decoder, parameter, [&](int64_t our, int64_t their) { theirs[their] = values[our]; });
  return theirs;
}

BaseModelName base_of_adapter(const std::filesystem::path& folder) {
  const std::string file = saved_file(folder, kAdapterConfigFile);
  const Json json = read_json_file(file);
  const JsonField config(json, file);
  return {.name = config["base_model_name_or_path"].string_or(""), .revision = config["revision"].string_or("")};
}

Safetensors open_adapter_tensors(const std::filesystem::path& folder) {
  for (const std::string_view name : {kAdapterConfigFile, kAdapterFile}) {
    if (path_exists(saved_file(folder, name))) continue;
    refuse("{}: has no {}; {}", folder.string(), name,
           name == kAdapterFile && path_exists(folder / "adapter_model.bin")
               ? "Burnish does not read adapter_model.bin, so save the adapter again as safetensors"
               : "give the folder of a PEFT adapter");
  }
  return Safetensors::open_file(saved_file(folder, kAdapterFile));
}

int64_t adapter_vocabulary(const std::filesystem::path& folder) {
  open_adapter_tensors(folder);  // Its messages are the better ones.
  const std::string config_path = saved_file(folder, kAdapterConfigFile);
  const Json config = read_json_file(config_path);
  return vocabulary_needed(JsonField(config, config_path));
}

const std::string* find_change_to_tower(const Safetensors& adapter) {
  for (const auto& [name, tensor] : adapter.tensors()) {
    if (changes_a_tower(name, tensor) && !is_beside_tower(name)) return &name;
  }
  return nullptr;
}

PeftAdapter::PeftAdapter(const std::filesystem::path& folder, const ModelConfig& model, const Notify& notify)
    : decoder_(model.decoder),
      stored_(open_adapter_tensors(folder), fmt::format("{} on this base model", kAdapterConfigFile)) {
  const std::string config_path = saved_file(folder, kAdapterConfigFile);
  const Json config = read_json_file(config_path);
  lora_ = parse_peft_config(JsonField(config, config_path), model.decoder, stored_.file(), notify);
  if (lora_.modules.empty()) {
    refuse(
        "{}: adapts only a tower that Burnish does not compute for this model; run `burnish merge-lora`, and use the "
        "result",
        config_path);
  }

  const ModelSpec spec = lora_.applied_to(decoder_);
  for (const Parameter& parameter : list_parameters(spec)) {
    if (!parameter.gradient) continue;
    std::string name = adapter_tensor_name(spec, parameter, stored_.layout());
    if (parameter.site.is_of_tower()) name = tower_name_in(stored_.file(), name);
    check_is_finite(stored_.match(parameter, name, stored_shape(decoder_, parameter)), name);
  }
  stored_.refuse_the_rest([&](std::string_view name) {
    if (decoder_.tower && !is_beside_tower(name) && changes_a_tower(std::string(name), *stored_.file().find(name))) {
      refuse(
          "{}: `{}` changes a part of the vision tower that is no linear layer; merge the adapter with PEFT, and use "
          "the result",
          stored_.file().source(), name);
    }
    const bool has_token_rows =
        name.find(".embed_tokens.") != std::string_view::npos || name.find(".lm_head.") != std::string_view::npos;
    if (!has_token_rows || lora_.tokens.empty())
      return is_vision_tensor(name) || is_unused_tensor(name, *model.family, decoder_);
    refuse(
        "{}: holds `{}`, a copy that PEFT adds when the embedding has grown; run `burnish merge-lora`, and use the "
        "result",
        stored_.file().source(), name);
  });
}

void PeftAdapter::check_can_be_trained() const {
  for (const auto& [name, tensor] : stored_.file().tensors()) {
    if (!changes_a_tower(name, tensor) || (decoder_.tower && !is_beside_tower(name))) continue;
    refuse(
        "{}: `{}` changes a tower for images or sound, which training on would lose; run `burnish merge-lora`, and "
        "train with the merged model as `base_model`",
        tensor.file, name);
  }
}

void PeftAdapter::load(const Parameters& parameters, Backend& backend) const {
  for (const Parameter& parameter : parameters.all()) {
    const auto& [site, role, value, gradient, working] = parameter;
    if (role == Role::TokenRows && !lora_.tokens.contains(site.path)) continue;
    if (is_experts_b(parameter)) {
      upload_experts_b(decoder_, *stored_.at(site, role).front(), parameter, backend);
    } else if ((gradient && !working) || lora_.saved.contains(site.path)) {
      stored_.read(parameter, value.dtype, uploads_to(value, backend));
    }
  }
}

void add_peft_adapter(FileSet& files, const ModelConfig& model, const BaseModelName& base, const Lora& lora,
                      const Parameters& parameters, Backend& backend) {
  const ModelSpec spec = lora.applied_to(model.decoder);
  std::vector<TensorToWrite> tensors;
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.gradient) continue;
    const auto write_values = [&](OutputFile& file) {
      if (is_experts_b(parameter)) return write_experts_b(model.decoder, parameter, backend, file);
      write_rows(file, parameter.value, DType::F32, backend);
    };
    tensors.push_back({.name = adapter_tensor_name(spec, parameter, current_layout(model.multimodal)),
                       .dtype = parameter.value.dtype,
                       .shape = stored_shape(model.decoder, parameter),
                       .write_values = write_values});
  }
  if (tensors.size() != (lora.dora ? 3 : 2) * lora.modules.size() + lora.saved.size() + lora.tokens.size())
    fail("the adapter's config does not describe what was trained");
  files.add(kAdapterFile, [&](OutputFile& file) { write_safetensors(file, tensors); });
  files.add(kAdapterConfigFile, make_peft_config(lora, model, base).dump(2) + '\n');
}

}  // namespace burnish
