#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "families/family.h"
#include "images/options.h"
#include "io/json_field.h"
#include "nn/spec.h"
#include "weights/fp8_checkpoint.h"

namespace burnish {

/// What config.json says.
struct ModelConfig {
  std::string model_type;
  const Family* family = nullptr;  ///< That of the text model.
  DecoderSpec decoder;
  bool multimodal = false;               ///< The decoder is the text model inside one that also has a vision tower.
  int64_t max_positions = 0;             ///< The longest sequence that the model was made for.
  std::vector<int32_t> end_tokens;       ///< Those that end a generated answer; sorted, and possibly none.
  std::vector<QuantizedSpec> quantized;  ///< The projections that a bitsandbytes checkpoint should hold as codes.
  Json::Object changes;                  ///< What the run's `model_config` replaced in the file.
  bool mxfp4 = false;                    ///< The checkpoint should hold the experts so.
  std::optional<Fp8Layout> fp8;          ///< If it is published so. Only read_model_config sets this.
  int64_t new_rows =
      0;  ///< Of the decoder's vocabulary, those that the files lack. Each starts as the mean of the others.
  std::map<std::string, int32_t> changed_tokens;  ///< The new `eos_token_id` and its like, for a model that is saved.

  /// Gives the decoder the tower that config.json and the processor's files in this folder describe. Throws an
  /// InputError, and changes nothing, if there is none or Burnish does not compute it.
  void add_tower(const std::filesystem::path& folder, const ImageOptions& options = {});

  /// Settles what only the shapes of the weights tell. Call it once they are downloaded, before they are read.
  void fit_to_weights(const std::filesystem::path& folder);

  void grow_vocabulary_to(int64_t rows) {
    if (rows > decoder.vocabulary) new_rows += rows - std::exchange(decoder.vocabulary, rows);
  }
};

/// Reads either transformers 4's spelling or 5's, with its defaults for what is left out. Throws an InputError for an
/// unknown family, and for a setting that changes the maths in a way that Burnish does not compute.
ModelConfig parse_model_config(const JsonField& config);

/// Reads the folder's config.json, and more end tokens from its generation_config.json if it has one. `changes`
/// replace settings of its text model.
ModelConfig read_model_config(const std::filesystem::path& folder, const Json::Object& changes = {});

/// Adds those of the folder's generation_config.json, if it has one.
void add_generation_end_tokens(const std::filesystem::path& folder, ModelConfig& model);

/// The folder's config.json with these changes.
Json read_changed_config(const std::filesystem::path& folder, const Json::Object& changes);

}  // namespace burnish
