// Shows the Python tests what becomes of an image:
//
//   image_probe REFERENCE [JSON]
//
// It prints a line of JSON and then the pixels. The argument may have `size` as [width, height], `fit`, `resampling`, a
// `model` folder with its `kwargs`, `shapes` whose grids are wanted, and `repeat`, to time that many preparations.
#include <chrono>
#include <cstdio>
#include <optional>

#include "core/error.h"
#include "images/processor.h"
#include "images/reference.h"
#include "io/json_field.h"

namespace burnish {
namespace {

ImageSize size_in(const JsonField& pair) {
  const std::vector<JsonField> sides = pair.items();
  return {narrow<int32_t>(sides.at(1).integer()), narrow<int32_t>(sides.at(0).integer())};
}

Json::Object describe(const ImageProcessor& processor, const JsonField& shapes) {
  Json::Array grids;
  for (const JsonField& shape : one_or_many(shapes)) {
    const auto [rows, columns] = processor.grid(size_in(shape), "shape");
    grids.emplace_back(Json::Array{columns, rows});
  }
  const auto list = [](const auto& values) { return Json::Array{values[0], values[1], values[2]}; };
  const ImageTokens& ids = processor.tokens;
  return {{"grids", std::move(grids)},
          {"most_tokens", processor.most_tokens()},
          {"mean", list(processor.mean)},
          {"deviation", list(processor.deviation)},
          {"ids", Json::Array{ids.begin, ids.placeholder, ids.end}}};
}

void probe(const ImageReference& reference, const JsonField& asked) {
  ImageOptions options{.processor_kwargs = asked["kwargs"] ? asked["kwargs"].json().dump() : "",
                       .keeps_shape = asked["fit"].boolean_or(false),
                       .resampling = static_cast<Resampling>(asked["resampling"].integer_or(0))};
  if (asked["size"]) options.size = size_in(asked["size"]);
  std::optional<ImageProcessor> processor;
  if (asked["model"]) processor = ImageProcessor::read(asked["model"].string(), options);

  const std::string name = reference.name();
  const ImageSize size = verify_image(reference.read({}), name);
  const int64_t repeat = asked["repeat"].integer_or(1);
  const auto start = std::chrono::steady_clock::now();
  RgbImage image;
  for (int64_t i = 0; i < repeat; ++i)
    image = processor ? processor->pixels(reference.read({}), name) : decode_image(reference.read({}), name);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (repeat > 1) fmt::print(stderr, "{:.0f} images a second\n", static_cast<double>(repeat) / time.count());
  if (!processor && options.size)
    image = (options.keeps_shape ? fit_within : resize)(std::move(image), *options.size, options.resampling);

  const Json facts = Json::Object{{"header", Json::Array{size.width, size.height}},
                                  {"size", Json::Array{image.width, image.height}},
                                  {"processor", processor ? describe(*processor, asked["shapes"]) : Json::Object{}}};
  fmt::print("{}\n", facts.dump());
  std::fwrite(image.bytes.data(), 1, image.bytes.size(), stdout);
}

}  // namespace
}  // namespace burnish

int main(int count, char** words) try {
  if (count < 2) burnish::refuse("usage: image_probe REFERENCE [JSON]");
  const burnish::Json asked = burnish::parse_json(count > 2 ? words[2] : "{}", "the argument");
  burnish::probe(burnish::ImageReference(words[1]), burnish::JsonField(asked, "the argument"));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
