#include "session/trained_weights.h"

#include "core/error.h"
#include "results/manifest.h"

namespace burnish {

TrainedWeights::TrainedWeights(RunModel& model, const ModelSpec& spec)
    : model_(model),
      trainable_bytes_(trainable_count(spec) * size_of(DType::F32)),
      rounds_(spec.dtype != DType::F32 && spec.master_weights) {
  if (model.lora().modules.empty()) whole_model_.emplace(model.folder(), model.config(), model.weights(), spec);
}

void TrainedWeights::add_to(FileSet& files, Trainer& trainer) const {
  const Parameters& parameters = trainer.decoder().parameters();
  Backend& backend = trainer.device().backend();
  if (whole_model_) return whole_model_->add_to(files, parameters, backend);
  const RunConfig& config = model_.run_config();
  add_peft_adapter(files, model_.config(), {config.base_model, config.revision}, model_.lora(), parameters, backend);
}

TrainedWeights::Loader TrainedWeights::open(const std::filesystem::path& folder, const Notify& notify,
                                            const std::function<void(const Lora&)>& on_adapter) const {
  if (whole_model_) {
    if (path_exists(saved_file(folder, kAdapterConfigFile)))
      refuse("{}: holds an adapter, but without `adapter` this is full fine-tuning; add `adapter: lora`",
             folder.string());
    const auto saved = std::make_shared<const BaseWeights>(folder, model_.config());
    if (!path_exists(saved_file(folder, kManifestFile))) whole_model_->check_frozen(*saved);  // Another trainer's.
    return
        [saved](Trainer& trainer) { saved->load_trained(trainer.decoder().parameters(), trainer.device().backend()); };
  }
  const auto adapter = std::make_shared<const PeftAdapter>(folder, model_.config(), notify);
  adapter->check_can_be_trained();
  if (on_adapter) on_adapter(adapter->lora());
  return [adapter](Trainer& trainer) { adapter->load(trainer.decoder().parameters(), trainer.device().backend()); };
}

}  // namespace burnish
