// Full fine-tuning: which of a model's own parameters are trained, and saving the result.
#pragma once

#include <set>

#include "weights/lora.h"
#include "weights/merged_tensor.h"
#include "weights/model_files.h"
#include "weights/name_pattern.h"

namespace burnish {

/// The text model's parameters whose names, in transformers or in published files, match any of the patterns, or all
/// if there are none; and the tower's, as `tower` says. `unmatched` hears the index of each pattern that matches
/// nothing.
std::set<ParameterId> choose_trained(const ModelConfig& model, const std::vector<NamePattern>& patterns,
                                     const std::function<void(size_t)>& unmatched,
                                     TowerTraining tower = TowerTraining::IfNamed);

/// The base model's files, with trained values in place of its own.
class TrainedModel {
 public:
  /// Throws an InputError if the base has a tensor that could not be written again. `base` must outlive this.
  TrainedModel(const std::filesystem::path& base_folder, const ModelConfig& model, const BaseWeights& base,
               const ModelSpec& spec);

  /// Of all the tensors.
  int64_t bytes() const;

  /// Throws an InputError if a checkpoint's frozen parameters are not the base's, to the precision of bf16.
  void check_frozen(const BaseWeights& checkpoint) const;

  /// Adds config.json and the weights, named and sharded as the base's are. Trained values have the type that forward
  /// reads them in; the other tensors are copied. MXFP4 experts are all decoded if any is trained.
  void add_to(FileSet& files, const Parameters& parameters, Backend& backend) const;

 private:
  Shards shards(std::span<const Parameter> parameters, Backend* backend) const;

  const BaseWeights& base_;
  ModelSpec spec_;
  Json config_;
  std::map<std::string, MergedTensor> tensors_;  ///< The base's, by plain_name.
};

}  // namespace burnish
