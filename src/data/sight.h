#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <utility>

#include "core/error.h"
#include "images/processor.h"

namespace burnish {

/// How a model takes images. Its files are read when the first image needs them, so text alone never depends on them.
class Sight {
 public:
  Sight(std::filesystem::path model_folder, ImageOptions options)
      : folder_(std::move(model_folder)), options_(std::move(options)) {}

  /// Threads may call it at once.
  const ImageProcessor& processor() const {
    const std::scoped_lock lock(mutex_);
    if (!processor_) processor_ = ImageProcessor::read(folder_, options_);
    return *processor_;
  }

 private:
  std::filesystem::path folder_;
  ImageOptions options_;
  mutable std::mutex mutex_;
  mutable std::optional<ImageProcessor> processor_;
};

/// For a row that has an image. Null stands for a model that sees none.
inline const ImageProcessor& processor_of(const Sight* sight) {
  if (sight == nullptr)
    refuse("the row has an image, but the model has no vision tower; use one that has, or remove such rows");
  return sight->processor();
}

}  // namespace burnish
