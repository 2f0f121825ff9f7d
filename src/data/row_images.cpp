#include "data/row_images.h"

#include <atomic>
#include <system_error>
#include <utility>

#include "core/error.h"
#include "core/parallel.h"
#include "data/sight.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kInlineName = "the image";

RgbImage pixels_of(const RowImages& rows, std::string_view stored, bool is_file, const ImageKey& key) {
  if (!is_file) return rows.processor().pixels(stored, kInlineName);
  return rows.processor().pixels(rows.read_again(stored, key), ImageReference(stored).name());
}

class PromptImages final : public ImageSource {
 public:
  PromptImages(RowImages rows, std::vector<OpenedImage> images) : rows_(std::move(rows)), images_(std::move(images)) {}

  RgbImage pixels(const PlacedImage& image) const override {
    const OpenedImage& opened = images_.at(image.entry);
    return pixels_of(rows_, opened.stored, opened.is_file, image.key);
  }

 private:
  RowImages rows_;
  std::vector<OpenedImage> images_;
};

class SampleImages final : public ImageSource {
 public:
  SampleImages(std::shared_ptr<const SampleFile> samples, std::vector<RowImages> files)
      : samples_(std::move(samples)), files_(std::move(files)) {}

  RgbImage pixels(const PlacedImage& image) const override {
    const ImageRecord& record = samples_->images()[image.entry];
    try {
      return pixels_of(files_.at(record.file), samples_->stored(record), record.is_file != 0, record.key);
    } catch (const InputError& error) {
      refuse_at(samples_->origin(record).text(), error);
    }
  }

 private:
  std::shared_ptr<const SampleFile> samples_;
  std::vector<RowImages> files_;
};

}  // namespace

RowImages::RowImages(const fs::path& data_file, const DataOptions& options)
    : sight_(options.sight), allows_urls_(options.allow_image_urls) {
  std::error_code gone;
  working_ = fs::current_path(gone);
  beside_ = data_file.empty() ? working_ : (working_ / data_file).parent_path();
}

const ImageProcessor& RowImages::processor() const { return processor_of(sight_.get()); }

std::string RowImages::read_file(const ImageReference& reference) const {
  const fs::path near = reference.path(beside_);
  const fs::path far = reference.path(working_);
  std::error_code ignored;
  if (near == far || !fs::exists(far, ignored)) return reference.read({.folder = beside_});
  std::string bytes = reference.read({.folder = working_});
  if (!fs::exists(near, ignored) || fs::equivalent(near, far, ignored) || reference.read({.folder = beside_}) == bytes)
    return bytes;
  refuse("{}: is one image beside the data file and another in the working folder; run from {}, or give its whole path",
         reference.name(), beside_.string());
}

OpenedImage RowImages::open(const GivenImage& given) const {
  const ImageProcessor& prepares = processor();
  const ImageReference reference = given.reference();
  const bool is_file = reference.kind() == ImageReference::Kind::File;
  std::string bytes =
      is_file ? read_file(reference)
              : reference.read({.allows_urls = allows_urls_,
                                .how_to_allow_urls = "download it and give its path, or set `allow_image_urls: true`"});
  const std::string name =
      reference.kind() == ImageReference::Kind::Inline ? std::string(kInlineName) : reference.name();
  const PlacedImage placed{.key = prepares.key(bytes), .grid = prepares.grid(verify_image(bytes, name), name)};
  if (is_file) bytes = given.text;
  bytes.shrink_to_fit();
  return {.placed = placed, .stored = std::move(bytes), .is_file = is_file};
}

ImagePrompt RowImages::open_prompt(std::vector<int32_t> ids, std::span<const GivenImage> images) const {
  ImagePrompt prompt{.ids = std::move(ids)};
  if (images.empty()) return prompt;
  std::vector<OpenedImage> opened;
  for (const GivenImage& given : images) {
    prompt.images.all.push_back(opened.emplace_back(open(given)).placed);
    prompt.images.all.back().entry = std::ssize(opened) - 1;
  }
  std::vector<int32_t> no_labels;
  repeat_placeholders(prompt.ids, no_labels, prompt.images.all, processor().tokens.placeholder);
  prompt.images.source = std::make_shared<PromptImages>(*this, std::move(opened));
  return prompt;
}

std::string RowImages::read_again(std::string_view path, const ImageKey& key) const {
  const ImageReference reference(path);
  std::string bytes = read_file(reference);
  if (processor().key(bytes) != key)
    refuse("{}: has changed since the run began; put it back, or start the run again", reference.name());
  return bytes;
}

bool has_current_images(const SampleFile& samples, std::span<const RowImages> files, int threads) {
  std::atomic<bool> is_current = true;
  for_each_in_parallel(std::ssize(samples.images()), threads, [&](int64_t index) {
    if (!is_current) return;
    const ImageRecord& image = samples.images()[index];
    const RowImages& rows = files[image.file];
    try {
      if (image.is_file != 0) {
        rows.read_again(samples.stored(image), image.key);
      } else if (rows.processor().key(samples.stored(image)) != image.key) {
        is_current = false;
      }
    } catch (const InputError&) {
      is_current = false;  // Reading the rows again names the first that is at fault, if any is.
    }
  });
  return is_current;
}

std::shared_ptr<const SampleFile> with_image_source(const std::shared_ptr<const SampleFile>& samples,
                                                    std::vector<RowImages> files) {
  if (samples->images().empty()) return samples;
  return samples->with_source(std::make_shared<SampleImages>(samples, std::move(files)));
}

}  // namespace burnish
