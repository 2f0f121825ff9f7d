// Images enter a text in two steps. Before it is tokenised, each gets the text that the model's processor writes for
// it, but with one placeholder. Once its size is known, that token is repeated.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/image.h"
#include "images/processor.h"
#include "text/chat_template.h"
#include "text/tokenizer_files.h"

namespace burnish {

/// The first step. Refuses a chat that has another number of the template's markers than `count`.
void write_images(RenderedChat& chat, size_t count, const ImageTokens& tokens, const Tokenizer& tokenizer);

/// The second, which also gives the images their positions. `labels` may be empty. No placeholder is a label.
void repeat_placeholders(std::vector<int32_t>& ids, std::vector<int32_t>& labels, std::span<PlacedImage> images,
                         int32_t placeholder);

struct ImageContent {
  std::string bytes;  ///< Of its file.
  std::string name;   ///< For messages.
};

struct ImagePrompt {
  std::vector<int32_t> ids;
  OwnedImages images;
};

/// Both steps, for what a template wrote of a chat with these images. It gives the ids that transformers' processor
/// does. Refuses a broken image.
ImagePrompt encode_with_images(std::string text, std::vector<ImageContent> images, const ImageProcessor& processor,
                               const TokenizerFiles& files);

}  // namespace burnish
