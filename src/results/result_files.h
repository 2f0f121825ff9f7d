#pragma once

#include <string_view>
#include <vector>

#include "platform/saving.h"
#include "results/model_source.h"
#include "results/prompting/prompting.h"

namespace burnish {

/// The base's config.json as an adapter was trained on it, if `model_config` changed that.
inline constexpr std::string_view kBaseConfigFile = "base_config.json";

/// The files beside trained weights, with which other programs tokenise, see, prompt and stop as in training.
class ResultFiles {
 public:
  enum class Kind : uint8_t { Adapter, WholeModel };

  ResultFiles(ModelSource& source, const ModelConfig& model, const Prompting& prompting, Kind kind);

  const std::vector<TokenizerFile>& files() const { return files_; }
  int64_t bytes() const;
  void add_to(FileSet& files) const;

 private:
  std::vector<TokenizerFile> files_;
};

/// What the manifest says of weights that are trained from this source. It fetches the base's weights.
ResultRecord record_of_training(const RunConfig& config, ModelSource& source, const ModelConfig& model,
                                const Prompting& prompting);

/// The same for weights that are saved again, merged or trained in the user's own loop. They keep their prompting.
ResultRecord record_of_copy(const RunConfig& config, ModelSource& source, const ModelConfig& model,
                            const Prompting& prompting);

}  // namespace burnish
