#pragma once

#include <filesystem>
#include <optional>

#include "burnish/commands.h"
#include "results/model_source.h"
#include "results/prompting/prompting.h"
#include "weights/peft_changes.h"

namespace burnish {

/// The config, changed to name its result. Refuses one that has trained nothing and names no weights.
RunConfig config_of_result(const RunConfig& given, Observer& observer);

/// A config's result on its way to other programs. The observer must outlive this.
class Shipment {
 public:
  Shipment(const ConfigSource& config, Observer& observer);
  Shipment(const RunConfig& of_result, Observer& observer);

  const RunConfig& config() const { return config_; }
  ModelSource& source() { return source_; }
  const ModelConfig& model() const { return model_; }
  bool is_adapter() const { return !source_.adapter_folder().empty(); }

  const Prompting& prompting();

  /// Whether the adapter was trained on other values than the base's files hold as plain numbers.
  bool needs_decoded_base() const { return !model_.quantized.empty() || !rounded_projections().empty(); }

  /// Writes a whole model: the base as the adapter met it, and unless `is_base_alone` the adapter added to that.
  MergeResult merge_into(const std::filesystem::path& folder, bool is_base_alone = false);

 private:
  std::vector<QuantizedSpec> rounded_projections() const;
  void add_other_files(FileSet& files);

  Observer& observer_;
  Notify notify_;
  ModelSource source_;
  const RunConfig& config_ = source_.config();
  ModelConfig model_;
  std::optional<Prompting> prompting_;
};

}  // namespace burnish
