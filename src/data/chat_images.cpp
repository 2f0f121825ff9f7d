#include "data/chat_images.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "core/error.h"
#include "data/columnar/columnar.h"
#include "data/columns.h"
#include "data/conversation.h"
#include "data/files/letter_case.h"
#include "data/message_dialects.h"
#include "images/image_file.h"
#include "io/base64.h"
#include "text/trimming.h"

namespace burnish {
namespace {

constexpr std::string_view kPartTypes[] = {"image", "image_url", "input_image"};
/// The members under which a part or a cell gives its image. A struct of `bytes` and `path` may have both.
constexpr std::string_view kContentKeys[] = {kNotUtf8Mark, "bytes", "base64", "data"};
constexpr std::string_view kPlaceKeys[] = {"image", "image_url", "source", "url", "path", "value"};
constexpr std::string_view kSizeKeys[] = {"min_pixels", "max_pixels", "resized_height", "resized_width"};

bool is_filled(const Json* cell) { return cell != nullptr && !is_blank_cell(*cell); }

bool is_image_text(std::string_view text) {
  constexpr std::string_view kExtensions[] = {"jpg", "jpeg", "png",  "webp", "gif",
                                              "bmp", "tif",  "tiff", "heic", "avif"};
  constexpr size_t kLongestName = 4096;
  constexpr size_t kTellingDigits = 24;
  if (text.starts_with("data:image/")) return true;
  if (starts_like_image(from_base64(text.substr(0, kTellingDigits)).value_or(""))) return true;
  if (text.size() > kLongestName || text.find('\n') != std::string_view::npos) return false;
  if (text.starts_with("http")) text = text.substr(0, text.find('?'));
  const std::string_view name = text.substr(0, text.find_last_not_of("\"] ") + 1);  // It may end a list in JSON.
  const size_t dot = name.rfind('.');
  return dot != std::string_view::npos && is_among(lower_case(name.substr(dot + 1)), kExtensions);
}

/// Nothing if the field names no image.
std::optional<GivenImage> image_in(const JsonField& field, bool is_base64 = false) {
  if (!field || is_blank_cell(field.json())) return std::nullopt;
  if (field.is<std::string>()) return GivenImage{field.string(), is_base64};
  if (!field.is<Json::Object>())
    field.reject(fmt::format("is {}, and no image; give a path, a URL or Base64", field.json().kind()));
  if (field[kNotUtf8Mark].is<bool>())
    field.reject("holds bytes that are not JPEG, PNG or WebP; save it as one of those");
  for (const std::string_view key : kContentKeys) {
    if (auto image = image_in(field[key], true)) return image;
  }
  for (const std::string_view key : kPlaceKeys) {
    if (auto image = image_in(field[key])) return image;
  }
  return std::nullopt;
}

Json image_part() { return Json::Object{{"type", "image"}}; }
Json text_part(std::string_view text) { return Json::Object{{"type", "text"}, {"text", text}}; }

bool is_assistants(const Json& message) { return text_member(message, "role") == "assistant"; }

/// A tool's result may be a structure of any shape, and so has no parts unless all its items have a `type`.
bool has_parts(const Json& message) {
  const auto* items = message.find("content")->get_if<Json::Array>();
  return items != nullptr && std::ranges::all_of(*items, [](const Json& item) {
           return text_member(item, "type") == "text" || is_among(text_member(item, "type"), kPartTypes);
         });
}

bool has_images(const Json& message) { return has_parts(message) && has_image_part(*message.find("content")); }

/// A text counts as one part.
Json::Array content_parts(const Json& message) {
  const Json& content = *message.find("content");
  if (const auto* text = content.get_if<std::string>()) return Json::Array(text->empty() ? 0 : 1, text_part(*text));
  return has_parts(message) ? *content.get_if<Json::Array>() : Json::Array();
}

/// Makes an image part of each mark, and counts them.
size_t replace_marks(Json& message) {
  Json::Array parts;
  size_t count = 0;
  for (const Json& part : content_parts(message)) {
    std::string_view text = text_member(part, "text");
    for (size_t at = 0; (at = text.find(kImageMark)) != std::string_view::npos; ++count) {
      if (at > 0) parts.push_back(text_part(text.substr(0, at)));
      parts.push_back(image_part());
      text.remove_prefix(at + kImageMark.size());
    }
    if (!text.empty()) parts.push_back(text_part(text));
  }
  if (count > 0) message.set("content", std::move(parts));
  return count;
}

/// Gives a chat without image parts its places for so many images.
void make_places(Json::Array& messages, size_t count, std::string_view column) {
  size_t marks = 0;
  for (Json& message : messages) marks += is_assistants(message) ? 0 : replace_marks(message);
  if (marks == count) return;
  if (marks > 0) {
    refuse("the texts have {} {} marks, but `{}` has {} images; give each image one mark", marks, kImageMark, column,
           count);
  }
  const auto question = std::ranges::find(messages, "user", [](const Json& one) { return text_member(one, "role"); });
  if (question == messages.end()) refuse("the chat has no user's message for the images of `{}`; add one", column);
  Json::Array parts(count, image_part());
  std::ranges::move(content_parts(*question), std::back_inserter(parts));
  question->set("content", std::move(parts));
}

struct ImagePlace {
  std::optional<GivenImage> image;
  int64_t index = -1;  ///< Which of the column's images the part asks for.
};

/// Leaves only the type of each image part.
std::vector<ImagePlace> take_places(Json::Array& messages) {
  std::vector<ImagePlace> places;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!has_images(messages[i])) continue;
    if (is_assistants(messages[i]))
      refuse("message {} is an answer with an image, but a model writes only text; move it to a question", i + 1);
    Json::Array parts = content_parts(messages[i]);
    for (Json& part : parts) {
      if (!is_image_part(part)) continue;
      const JsonField given(part, fmt::format("message {}", i + 1));
      for (const std::string_view key : kSizeKeys) {
        if (given[key])
          given[key].reject("sizes one image alone; remove it, and set `processor_kwargs` or `image_size`");
      }
      places.push_back({image_in(given), given["index"].is<int64_t>() ? given["index"].integer() : -1});
      part = image_part();
    }
    messages[i].set("content", std::move(parts));
  }
  return places;
}

/// The parts go by their `index` if those number the images, and otherwise by their order.
void fill_places(std::vector<ImagePlace>& places, std::vector<GivenImage> images, std::string_view column) {
  std::vector<ImagePlace*> open;
  for (ImagePlace& place : places) {
    if (!place.image) open.push_back(&place);
  }
  if (open.empty()) {
    const auto is_placed = [&](const GivenImage& image) {
      return std::ranges::count(places, image, &ImagePlace::image) > 0;
    };
    if (std::ranges::all_of(images, is_placed)) return;
    refuse(
        "the chat names its own images, so those of `{}` have no place; remove one of the two; or to train without the "
        "column, give the data set `may_drop: [{}]`",
        column, column);
  }
  if (images.empty()) {
    refuse(
        "an image part names no image, and the row has none in `images` or `image`; give the part a `path`, or name "
        "the column in `field_images`");
  }
  if (open.size() != images.size()) {
    refuse("the chat has {} image parts to fill, but `{}` has {} images; give each image one part", open.size(), column,
           images.size());
  }
  std::vector<ImagePlace*> by_index(open.size());
  for (ImagePlace* place : open) {
    if (place->index >= 0 && place->index < std::ssize(open)) by_index[place->index] = place;
  }
  if (std::ranges::count(by_index, nullptr) == 0) open = by_index;
  for (size_t i = 0; i < open.size(); ++i) open[i]->image = std::move(images[i]);
}

void check_image_count(size_t images) {
  if (images > kMostImagesInChat) refuse("a chat may have {} images, but has {}; split it", kMostImagesInChat, images);
}

}  // namespace

bool holds_image(const Json& cell) {
  if (const auto* text = cell.get_if<std::string>()) return is_image_text(*text);
  if (const auto* list = cell.get_if<Json::Array>()) return !list->empty() && holds_image(list->front());
  const auto holds_one_in = [&](std::string_view key) {
    return is_filled(cell.find(key)) && holds_image(*cell.find(key));
  };
  return holds_one_in(kNotUtf8Mark) || holds_one_in("bytes") || holds_one_in("path");
}

std::string image_column_of(const JsonField& row, const std::string& field_images) {
  if (field_images.empty()) return find_column(row, kImageColumns);
  const std::string folded = folded_name(field_images);
  const std::string_view name = folded;
  return find_column(row, {&name, 1});
}

std::vector<GivenImage> images_in_cell(const JsonField& cell) {
  // A table spells a list as JSON.
  const std::string_view text = cell.is<std::string>() ? trimmed(cell.string()) : "";
  if (text.starts_with("[\"") || text.starts_with("[{") || text.starts_with("{\"")) {
    const Json value = unquoted(cell);
    return images_in_cell(cell.holding(value));
  }
  std::vector<GivenImage> images;
  for (const JsonField& item : one_or_many(cell)) {
    if (std::optional<GivenImage> image = image_in(item)) {
      images.push_back(std::move(*image));
    } else if (item.is<Json::Object>() && std::ranges::any_of(item.members(), [](const auto& member) {
                 return !is_blank_cell(member.second.json());
               })) {
      item.reject("names no image; give it `bytes`, a `path` or a `url`");
    }
  }
  return images;
}

bool is_image_part(const Json& part) {
  if (is_filled(part.find("type"))) return is_among(text_member(part, "type"), kPartTypes);
  return is_filled(part.find("image")) || is_filled(part.find("image_url"));
}

bool has_image_part(const Json& content) {
  const auto* parts = content.get_if<Json::Array>();
  return parts != nullptr && std::ranges::any_of(*parts, is_image_part);
}

std::vector<GivenImage> take_images(Json::Array& messages, std::vector<GivenImage> of_column, std::string_view column) {
  check_image_count(of_column.size());
  if (!of_column.empty() && std::ranges::none_of(messages, has_images)) make_places(messages, of_column.size(), column);
  std::vector<ImagePlace> places = take_places(messages);
  check_image_count(places.size());
  fill_places(places, std::move(of_column), column);
  std::vector<GivenImage> images;
  images.reserve(places.size());
  for (ImagePlace& place : places) images.push_back(std::move(place.image).value_or(GivenImage()));
  return images;
}

}  // namespace burnish
