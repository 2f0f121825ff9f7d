// Whether an export has a projector file, and what becomes of one that cannot have it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "commands/shipment.h"
#include "weights/base_weights.h"
#include "weights/gguf/projector.h"

namespace burnish {

/// A result that was trained on images is never exported without its projector. Any other has one if it can.
class ProjectorExport {
 public:
  /// Reads no weights of the base. Refuses a result that needs a projector which cannot be written.
  ProjectorExport(Shipment& shipment, const gguf::Architecture& architecture, Notify notify);

  bool is_needed() const { return is_needed_; }

  /// Refuses an adapter that changes the tower, which llama.cpp would leave out.
  void check_adapter_can_go_alone() const;

  /// Adds the projector of the whole model in this folder to `file`, which must not outlive this, and what it needs to
  /// `model_file`. Returns false if there is to be none.
  bool add_to(gguf::File& file, gguf::File& model_file, const std::filesystem::path& folder, ModelConfig model);

  /// Says how llama.cpp and Ollama come nearest to training, if the projector is needed.
  void advise(std::string_view file_name) const;

 private:
  void go_without(const InputError& error);

  Shipment& shipment_;
  gguf::Architecture architecture_;
  Notify notify_;
  std::string changed_tensor_;  ///< One of the adapter's for the tower, if any has an effect.
  std::string obstacle_;        ///< Why a model with a tower gets no projector.
  bool is_needed_ = false;
  const gguf::ProjectorType* type_ = nullptr;  ///< Null if there is to be no projector.
  std::optional<TowerSpec> tower_;
  ImageProcessor processor_;
  std::unique_ptr<BaseWeights> weights_;
};

}  // namespace burnish
