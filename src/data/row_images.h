// Opens the images that rows name, and reads them again when their pixels are needed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/chat_images.h"
#include "data/image_tokens.h"
#include "data/options.h"
#include "data/sample_file.h"

namespace burnish {

/// For the rows of one data file. A relative path starts beside that file, or else in the working folder. Threads may
/// share it.
class RowImages {
 public:
  RowImages(const std::filesystem::path& data_file, const DataOptions& options);

  /// Reads the whole image, and refuses one that is missing or broken.
  OpenedImage open(const GivenImage& given) const;

  /// For a prompt with one placeholder for each image, as an encoder leaves it. Files are not held in memory.
  ImagePrompt open_prompt(std::vector<int32_t> ids, std::span<const GivenImage> images) const;

  /// The content of the file that a row names so. Refuses a file that has changed since it had this key.
  std::string read_again(std::string_view path, const ImageKey& key) const;

  const ImageProcessor& processor() const;

 private:
  std::string read_file(const ImageReference& reference) const;

  std::filesystem::path beside_;
  std::filesystem::path working_;
  std::shared_ptr<const Sight> sight_;
  bool allows_urls_;
};

/// These take a RowImages for each data file of the samples. The first reads every file that the samples name.
bool has_current_images(const SampleFile& samples, std::span<const RowImages> files, int threads);
std::shared_ptr<const SampleFile> with_image_source(const std::shared_ptr<const SampleFile>& samples,
                                                    std::vector<RowImages> files);

}  // namespace burnish
