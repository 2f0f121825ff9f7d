// The images of a row or a request, and their places in its chat. Nothing here opens one.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "images/reference.h"
#include "io/json_field.h"

namespace burnish {

inline constexpr size_t kMostImagesInChat = 256;
inline constexpr std::string_view kImageColumns[] = {"images", "image"};

/// How LLaVA, LlamaFactory and ms-swift say where in a text the row's next image goes.
inline constexpr std::string_view kImageMark = "<image>";

struct GivenImage {
  std::string text;
  bool is_base64 = false;  ///< Its field can hold nothing else.

  ImageReference reference() const { return is_base64 ? ImageReference::of_base64(text) : ImageReference(text); }
  bool operator==(const GivenImage&) const = default;
};

/// Whether the cell, or the first item of its list, is plainly an image: such bytes, or the name of such a file.
bool holds_image(const Json& cell);

/// The column that `field_images` names or else a usual one, in the row's spelling. Empty if that holds nothing.
std::string image_column_of(const JsonField& row, const std::string& field_images);

/// A cell's one image or list of them.
std::vector<GivenImage> images_in_cell(const JsonField& cell);

bool is_image_part(const Json& part);

/// Whether a message's content is a list with such a part.
bool has_image_part(const Json& content);

/// Returns a chat's images in order, and leaves {"type": "image"} among the parts of a content for each. The messages
/// have a `role` and a `content`. The images of the `column` go to the parts that name none, or else to the marks in
/// the texts, or else before the first question.
std::vector<GivenImage> take_images(Json::Array& messages, std::vector<GivenImage> of_column, std::string_view column);

}  // namespace burnish
