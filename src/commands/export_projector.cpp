#include "commands/export_projector.h"

#include <utility>

#include "core/error.h"
#include "weights/gguf/tower_weights.h"
#include "weights/peft_adapter.h"

namespace burnish {

ProjectorExport::ProjectorExport(Shipment& shipment, const gguf::Architecture& architecture, Notify notify)
    : shipment_(shipment), architecture_(architecture), notify_(std::move(notify)) {
  if (!shipment.model().multimodal) return;
  const ModelSource& source = shipment.source();
  if (shipment.is_adapter()) {
    const Safetensors adapter = open_adapter_tensors(source.adapter_folder());
    if (const std::string* name = find_change_to_tower(adapter)) changed_tensor_ = without_adapter_prefix(*name);
  }
  is_needed_ = !changed_tensor_.empty() || (source.record() && source.record()->saw_images);
  try {
    ModelConfig model = shipment.model();
    model.add_tower(source.base_folder(), shipment.config().data.images);
    processor_ = ImageProcessor::read(source.base_folder(), shipment.config().data.images);
    type_ = &gguf::projector_type_of(architecture, model.decoder);
    tower_ = std::move(model.decoder.tower);
  } catch (const InputError& error) {
    go_without(error);
  }
}

void ProjectorExport::check_adapter_can_go_alone() const {
  if (changed_tensor_.empty()) return;
  refuse({.suggestions = {{"part", "model"}}},
         "{}: `{}` changes the vision tower, for which llama.cpp takes no adapter; merge it, with",
         shipment_.source().adapter_folder().string(), changed_tensor_);
}

bool ProjectorExport::add_to(gguf::File& file, gguf::File& model_file, const std::filesystem::path& folder,
                             ModelConfig model) {
  if (type_ != nullptr) {
    try {
      model.decoder.tower = tower_;
      weights_ = std::make_unique<BaseWeights>(folder, model);
      gguf::describe_projector(*type_, model.decoder, processor_, file);
      gguf::add_tower_weights(*type_, *tower_, *weights_, shipment_.config().device.threads, file);
      if (!tower_->taps.empty())
        model_file.set_count(architecture_.key("n_deepstack_layers"), std::ssize(tower_->taps));
      return true;
    } catch (const InputError& error) {
      go_without(error);
    }
  }
  if (!obstacle_.empty()) notify_("only the text model is exported, without the vision tower: " + obstacle_);
  return false;
}

void ProjectorExport::advise(std::string_view file_name) const {
  if (!is_needed_) return;
  std::string advice = fmt::format("for images, give llama.cpp --mmproj {}", file_name);
  if (const auto limits = gguf::token_limits_of(processor_))
    advice += fmt::format(" --image-min-tokens {} --image-max-tokens {}", limits->front(), limits->back());
  if (!type_->fault.empty()) advice += fmt::format("; {}", type_->fault);
  notify_(advice);
  const ImageOptions& options = processor_.options;
  if (options.size) {
    notify_(fmt::format("llama.cpp and Ollama have no `image_size`, so first {} each image to {} x {}, as training did",
                        options.keeps_shape ? "pad" : "stretch", options.size->width, options.size->height));
  }
  if (std::holds_alternative<sizing::Fixed>(processor_.rule) && !options.keeps_shape)
    notify_("llama.cpp and Ollama pad an image to a square, so give them one that is stretched, as in training");
  if (!gguf::ollama_takes_projector(architecture_))
    notify_("Ollama 0.24 cannot run this family with a projector; use llama.cpp, or for text alone remove that FROM");
}

void ProjectorExport::go_without(const InputError& error) {
  type_ = nullptr;
  obstacle_ = error.diagnostic().cause();
  if (!is_needed_) return;
  refuse(
      "{}, and without its vision tower this would not be the model that was trained; run `burnish merge-lora`, and "
      "use "
      "transformers or llama.cpp's own converter",
      obstacle_);
}

}  // namespace burnish
