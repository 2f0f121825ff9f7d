#include "session/trained_values.h"

#include "families/tensor_names.h"
#include "platform/hash.h"
#include "weights/peft_adapter.h"

namespace burnish {

std::string saved_name(const Parameter& parameter, const ModelSpec& spec, const ModelConfig& model) {
  const NameLayout& layout = current_layout(model.multimodal);
  return spec.adapters.empty() ? tensor_name(parameter, layout) : adapter_tensor_name(spec, parameter, layout);
}

TrainedValues::TrainedValues(Trainer& trainer, const ModelSpec& spec, const ModelConfig& model) {
  for (const Parameter& parameter : trainer.decoder().parameters().all()) {
    if (parameter.gradient) by_name_[saved_name(parameter, spec, model)] = trainer.device().read(parameter.value);
  }
}

void TrainedValues::write_to(Trainer& trainer, const ModelSpec& spec, const ModelConfig& model) const {
  for (const Parameter& parameter : trainer.decoder().parameters().all()) {
    const auto found = parameter.gradient ? by_name_.find(saved_name(parameter, spec, model)) : by_name_.end();
    if (found == by_name_.end()) continue;
    const std::vector<float>& values = found->second;
    trainer.device().write(values, parameter.value.slice_rows(0, std::ssize(values) / parameter.value.columns));
  }
}

std::string TrainedValues::hash() const {
  Hasher hasher;
  for (const auto& [name, values] : by_name_)
    hasher.add({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  return hasher.digest();
}

}  // namespace burnish
