#include "commands/serve/image_reader.h"

#include <mutex>
#include <utility>

#include "burnish/display.h"
#include "core/error.h"

namespace burnish::serve {

// The limits go by the headers, before anything is decoded.
std::vector<ImageContent> ImageReader::read(const std::vector<GivenImage>& given) const {
  if (given.size() > kMostImages)
    refuse("a request may have {} images, but has {}; send fewer", kMostImages, given.size());
  const ImageAccess access{.allows_files = false,
                           .allows_urls = allows_urls_,
                           .how_to_allow_urls = "send it as a data: URI, or serve with `image_urls`"};
  std::vector<ImageContent> images;
  size_t bytes = 0;
  int64_t pixels = 0;
  int64_t tokens = 0;
  for (const GivenImage& one : given) {
    const std::string name = fmt::format("image {}", images.size() + 1);
    try {
      images.push_back({one.reference().read(access), name});
    } catch (const InputError& error) {
      refuse_at(name, error);
    }
    const ImageSize size = image_size(images.back().bytes, name);
    bytes += images.back().bytes.size();
    pixels += size.pixels();
    tokens += model_.processor.value().grid(size, name).tokens();
    if (bytes > kMostImageBytes || pixels > kMostImagePixels) {
      refuse("a request's images may have {} and {} pixels in all; send fewer or smaller ones",
             format_bytes(kMostImageBytes), kMostImagePixels);
    }
  }
  check_images_fit(tokens, tokens, model_.context);
  return images;
}

void ImageReader::open(CompletionRequest& request) {
  const std::scoped_lock turn(turns_);
  UnopenedChat chat = std::exchange(request.unopened, {});
  ImagePrompt prompt = model_.encode(std::move(chat.text), read(chat.images));
  check_images_fit(prompt.images.view(), std::ssize(prompt.ids), model_.context);
  check_prompt(prompt.ids, model_.context);
  request.prompts = {std::move(prompt.ids)};
  request.images = std::move(prompt.images);
}

}  // namespace burnish::serve
