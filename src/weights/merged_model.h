#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "weights/base_weights.h"
#include "weights/merged_tensor.h"
#include "weights/model_files.h"

namespace burnish {

/// A base model plus an adapter, as the config.json and weight files of a model that needs no adapter.
class MergedModel {
 public:
  /// Reads headers only, and throws an InputError if the two do not fit together. The `rounded` projections
  /// first take the values that they have in their format. MXFP4 experts stay so, unless the adapter changes
  /// any. `adapter` must outlive this.
  MergedModel(const std::filesystem::path& base_folder, const ModelConfig& model, const PeftChanges& adapter,
              std::span<const QuantizedSpec> rounded, const Notify& notify);

  /// Of all the tensors.
  int64_t bytes() const { return bytes_of(shards(1)); }

  /// Adds the files, sharded as the base is. `on_file` hears the name of each shard as it is begun.
  void add_to(FileSet& files, int threads, const Notify& on_file) const;

 private:
  void apply(const PeftChanges& adapter, const ModelConfig& model, const Notify& notify);
  void round(std::span<const QuantizedSpec> projections);
  void apply_to_experts(const PeftChanges& adapter);
  Shards shards(int threads) const;

  DecoderSpec decoder_;
  BaseWeights base_;
  Json config_;
  std::map<std::string, MergedTensor> tensors_;  ///< By plain_name.
};

}  // namespace burnish
