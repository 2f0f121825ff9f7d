#pragma once

#include <map>
#include <string>
#include <vector>

#include "train/trainer.h"
#include "weights/model_config.h"

namespace burnish {

/// What PEFT calls a trained parameter, or in full fine-tuning transformers.
std::string saved_name(const Parameter& parameter, const ModelSpec& spec, const ModelConfig& model);

/// A copy in the host's memory of all that a model trains, for the time between two sessions.
class TrainedValues {
 public:
  TrainedValues(Trainer& trainer, const ModelSpec& spec, const ModelConfig& model);

  /// The trainer may train the rows of more tokens, after those that are here.
  void write_to(Trainer& trainer, const ModelSpec& spec, const ModelConfig& model) const;

  std::string hash() const;

 private:
  std::map<std::string, std::vector<float>> by_name_;
};

}  // namespace burnish
