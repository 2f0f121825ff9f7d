#include "data/image_tokens.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "core/sample.h"
#include "data/losses.h"
#include "images/held_images.h"

namespace burnish {
namespace {

std::string_view token_text(int32_t id, const Tokenizer& tokenizer) {
  const std::string_view text = tokenizer.token(id);
  if (text.empty())
    refuse("the tokenizer lacks the token {} that config.json names for images; use the model's own", id);
  return text;
}

[[noreturn]] void refuse_written_token(std::string_view token) {
  refuse("a text holds {}, which stands for an image; remove it, and give each image as a part of its message", token);
}

void check_messages_lack(std::string_view token, const RenderedChat& chat) {
  for (const MessageSpan& span : chat.spans) {
    std::string_view text = std::string_view(chat.text).substr(span.bytes.begin, span.bytes.end - span.bytes.begin);
    if (skip_past(text, token)) refuse_written_token(token);
  }
}

/// Where each occurrence ends.
std::vector<size_t> ends_of(std::string_view token, std::string_view text) {
  std::vector<size_t> ends;
  for (std::string_view rest = text; skip_past(rest, token);) ends.push_back(text.size() - rest.size());
  return ends;
}

}  // namespace

void write_images(RenderedChat& chat, size_t count, const ImageTokens& tokens, const Tokenizer& tokenizer) {
  const std::string_view marker = token_text(tokens.marker, tokenizer);
  const std::string_view placeholder = token_text(tokens.placeholder, tokenizer);
  check_messages_lack(marker, chat);
  const std::vector<size_t> ends = ends_of(marker, chat.text);
  if (ends.size() > count) refuse_written_token(marker);
  if (ends.size() < count) {
    refuse(
        "the chat template writes {} for only {} of the {} images; use the model's own template, and give images in "
        "the user's messages",
        marker, ends.size(), count);
  }
  if (placeholder != marker && !ends_of(placeholder, chat.text).empty()) refuse_written_token(placeholder);

  const std::string image = tokens.template_writes_ends
                                ? std::string(placeholder)
                                : fmt::format("{0}{1}{2}{3}{0}", tokens.padding, token_text(tokens.begin, tokenizer),
                                              placeholder, token_text(tokens.end, tokenizer));
  std::string text;
  size_t done = 0;
  for (const size_t end : ends) {
    text.append(chat.text, done, end - marker.size() - done).append(image);
    done = end;
  }
  chat.text = text.append(chat.text, done);

  const auto move = [&](ByteRange& range) {
    for (size_t* offset : {&range.begin, &range.end}) {
      const auto before = static_cast<size_t>(std::ranges::upper_bound(ends, *offset) - ends.begin());
      *offset = *offset + before * image.size() - before * marker.size();
    }
  };
  for (MessageSpan& span : chat.spans) move(span.bytes);
  for (ChatTurn& turn : chat.turns) {
    move(turn.body);
    move(turn.terminator);
  }
}

void repeat_placeholders(std::vector<int32_t>& ids, std::vector<int32_t>& labels, std::span<PlacedImage> images,
                         int32_t placeholder) {
  if (const auto found = std::ranges::count(ids, placeholder); found != std::ssize(images)) {
    refuse(
        "the tokens have a place for {} of the {} images; put each before the last answer, and use the model's own "
        "tokenizer",
        found, images.size());
  }
  std::vector<int32_t> all_ids;
  std::vector<int32_t> all_labels;
  auto image = images.begin();
  for (size_t i = 0; i < ids.size(); ++i) {
    const bool is_image = ids[i] == placeholder;
    if (is_image) image->first = std::ssize(all_ids);
    all_ids.insert(all_ids.end(), is_image ? (image++)->grid.tokens() : 1, ids[i]);
    if (!labels.empty()) all_labels.resize(all_ids.size(), is_image ? kMaskedLabel : labels[i]);
  }
  ids = std::move(all_ids);
  labels = std::move(all_labels);
}

ImagePrompt encode_with_images(std::string text, std::vector<ImageContent> images, const ImageProcessor& processor,
                               const TokenizerFiles& files) {
  RenderedChat chat{.text = std::move(text)};
  write_images(chat, images.size(), processor.tokens, files.tokenizer());
  const auto held = std::make_shared<HeldImages>(processor);
  ImagePrompt prompt{.ids = files.encode_start(chat.text).ids, .images = {.source = held}};
  for (ImageContent& image : images)
    prompt.images.all.push_back(held->add(std::move(image.bytes), std::move(image.name)));
  std::vector<int32_t> no_labels;
  repeat_placeholders(prompt.ids, no_labels, prompt.images.all, processor.tokens.placeholder);
  return prompt;
}

}  // namespace burnish
