// Each family's processor, from the model's files. What they leave out is as in transformers' classes.
#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "images/processor.h"
#include "images/processor_settings.h"

namespace burnish {
namespace {

constexpr int64_t kMaxPatchSide = 64;
constexpr int64_t kMaxMergedSide = 8;
/// Of any size that a setting makes an image grow to.
constexpr int64_t kMaxResizedSide = 8192;

using Channels = std::array<float, 3>;

int32_t integer_in(const JsonField& field, int64_t least, int64_t most, int64_t fallback) {
  return static_cast<int32_t>(field ? field.integer_in(least, most) : fallback);
}

int32_t token_id(const JsonField& field, int32_t fallback) {
  return integer_in(field, 0, std::numeric_limits<int32_t>::max(), fallback);
}

/// One number, or one for each channel.
Channels channels_or(const JsonField& field, const Channels& fallback) {
  if (!field) return fallback;
  const std::vector<JsonField> items = one_or_many(field);
  if (items.size() != 1 && items.size() != 3) field.reject("must be one number or three");
  Channels values{};
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(items[i % items.size()].number());
  return values;
}

Resampling resampling_or(const JsonField& field, Resampling fallback) {
  if (!field) return fallback;
  switch (field.integer()) {
    case 1:
      return Resampling::Lanczos;
    case 2:
      return Resampling::Bilinear;
    case 3:
      return Resampling::Bicubic;
    default:
      field.reject("must be 1 for Lanczos, 2 for bilinear or 3 for bicubic");
  }
}

/// What all families share. `processor` comes with the family's defaults.
void read_values(ProcessorSettings& settings, bool normalizes, ImageProcessor& processor) {
  if (!settings["do_resize"].boolean_or(true))
    settings["do_resize"].reject("must be true, since an image has to fill whole tokens");
  processor.resampling = resampling_or(settings["resample"], processor.resampling);

  processor.mean = channels_or(settings["image_mean"], processor.mean);
  processor.deviation = channels_or(settings["image_std"], processor.deviation);
  if (!settings["do_normalize"].boolean_or(normalizes)) {
    processor.mean = {0, 0, 0};
    processor.deviation = {1, 1, 1};
  }
  // (byte * factor - mean) / deviation = (byte / 255 - mean / scale) / (deviation / scale)
  const double factor = settings["rescale_factor"].number_or(1.0 / 255);
  const double scale = 255 * (settings["do_rescale"].boolean_or(true) ? factor : 1);
  if (scale < 1e-6 || scale > 1e6) settings["rescale_factor"].reject("must be a positive number near 1/255");
  for (size_t i = 0; i < processor.mean.size(); ++i) {
    processor.mean[i] = static_cast<float>(processor.mean[i] / scale);
    processor.deviation[i] = static_cast<float>(processor.deviation[i] / scale);
    if (!std::isfinite(processor.mean[i])) settings["image_mean"].reject("must be finite");
    if (!std::isnormal(processor.deviation[i])) settings["image_std"].reject("must be finite, and not 0");
  }
}

/// Both of the "edges" of `size` are areas. The older names win over them, but the user's value over the file's.
int64_t area_or(const ProcessorSettings& settings, std::string_view key, std::string_view edge, int64_t most,
                int64_t fallback) {
  for (const JsonField& layer : {settings.given(), settings.stored()}) {
    for (const JsonField& field : {layer[key], layer["size"][edge], layer["size"][key]}) {
      if (field) return field.integer_in(1, most);
    }
  }
  return fallback;
}

/// `first_id` is that of <|vision_start|>.
ImageProcessor read_qwen(const JsonField& config, ProcessorSettings& settings, int32_t first_id) {
  for (const std::string_view key : {"size", "min_pixels", "max_pixels"}) settings[key];
  if (const JsonField size = settings.given()["size"]) {
    for (const auto& [key, value] : size.members()) {
      if (key != "shortest_edge" && key != "longest_edge" && key != "min_pixels" && key != "max_pixels")
        value.reject("is not a setting of this model's images; give areas as `min_pixels` and `max_pixels`");
    }
  }
  const int32_t placeholder = token_id(config["image_token_id"], first_id + 3);
  ImageProcessor processor{
      .rule = sizing::Nearest{area_or(settings, "min_pixels", "shortest_edge", kMaxResizedSide * kMaxResizedSide, 3136),
                              area_or(settings, "max_pixels", "longest_edge", int64_t{1} << 40, 1003520)},
      .resampling = Resampling::Bicubic,
      .token_side = integer_in(settings["patch_size"], 1, kMaxPatchSide, 14) *
                    integer_in(settings["merge_size"], 1, kMaxMergedSide, 2),
      .mean = {0.48145466F, 0.4578275F, 0.40821073F},
      .deviation = {0.26862954F, 0.26130258F, 0.27577711F},
      .tokens = {.marker = placeholder,
                 .placeholder = placeholder,
                 .begin = token_id(config["vision_start_token_id"], first_id),
                 .end = token_id(config["vision_end_token_id"], first_id + 1),
                 .template_writes_ends = true}};
  read_values(settings, true, processor);
  return processor;
}

ImageProcessor read_qwen3_vl(const JsonField& config, ProcessorSettings& settings) {
  return read_qwen(config, settings, 151652);
}

ImageProcessor read_qwen3_5(const JsonField& config, ProcessorSettings& settings) {
  return read_qwen(config, settings, 248053);
}

ImageProcessor read_gemma3(const JsonField& config, ProcessorSettings& settings) {
  const int32_t pixels = integer_in(config["vision_config"]["image_size"], 1, kMaxResizedSide, 224);
  const int32_t tokens = integer_in(config["mm_tokens_per_image"], 1, int64_t{pixels} * pixels, 256);
  const auto side = static_cast<int32_t>(std::sqrt(tokens));
  if (side * side != tokens || pixels % side != 0)
    config["mm_tokens_per_image"].reject(fmt::format("must be a square whose side divides the image's {}", pixels));

  const JsonField size = settings["size"];
  const bool has_sides = size.is<Json::Object>();
  for (const JsonField& length : has_sides ? std::vector{size["height"], size["width"]} : one_or_many(size)) {
    if (length.integer() != pixels)
      length.reject(fmt::format("must be {}, the only size that this model takes", pixels));
  }
  if (settings["image_seq_length"].integer_or(tokens) != tokens)
    settings["image_seq_length"].reject(
        fmt::format("must be {}, the tokens that this model makes of an image", tokens));

  const auto id = [&](std::string_view name, int32_t fallback) {
    return token_id(config[fmt::format("{}_token_id", name)],
                    token_id(config[fmt::format("{}_token_index", name)], fallback));
  };
  ImageProcessor processor{.rule = sizing::Fixed{{side, side}},
                           .resampling = Resampling::Bilinear,
                           .token_side = pixels / side,
                           .mean = {0.5F, 0.5F, 0.5F},
                           .deviation = {0.5F, 0.5F, 0.5F},
                           .tokens = {.marker = id("boi", 255999),
                                      .placeholder = id("image", 262144),
                                      .begin = id("boi", 255999),
                                      .end = id("eoi", 256000),
                                      .padding = "\n\n"}};
  read_values(settings, true, processor);
  return processor;
}

ImageProcessor read_gemma4(const JsonField& config, ProcessorSettings& settings) {
  constexpr int64_t kBudgets[] = {70, 140, 280, 560, 1120};
  const int64_t budget = settings["max_soft_tokens"].integer_or(280);
  if (std::ranges::count(kBudgets, budget) == 0)
    settings["max_soft_tokens"].reject(fmt::format("must be one of {}", fmt::join(kBudgets, ", ")));
  if (const JsonField length = settings["image_seq_length"];
      settings.given()["image_seq_length"] && length.integer() != budget)
    length.reject("does not change an image's tokens; set `max_soft_tokens`");

  const int32_t placeholder = token_id(config["image_token_id"], 258880);
  ImageProcessor processor{.rule = sizing::Budget{budget},
                           .resampling = Resampling::Bicubic,
                           .token_side = integer_in(settings["patch_size"], 1, kMaxPatchSide, 16) *
                                         integer_in(settings["pooling_kernel_size"], 1, kMaxMergedSide, 3),
                           .mean = {0, 0, 0},
                           .deviation = {1, 1, 1},
                           .tokens = {.marker = placeholder,
                                      .placeholder = placeholder,
                                      .begin = token_id(config["boi_token_id"], 255999),
                                      .end = token_id(config["eoi_token_id"], 258882)}};
  read_values(settings, false, processor);
  return processor;
}

struct ProcessorFamily {
  std::string_view model_type;
  std::string_view class_name;  ///< In transformers, which has variants that end in Fast and Pil.
  ImageProcessor (*read)(const JsonField& config, ProcessorSettings& settings);
};

constexpr ProcessorFamily kFamilies[] = {{"gemma3", "Gemma3ImageProcessor", read_gemma3},
                                         {"gemma4", "Gemma4ImageProcessor", read_gemma4},
                                         {"gemma4_unified", "Gemma4UnifiedImageProcessor", read_gemma4},
                                         {"qwen3_5", "Qwen2VLImageProcessor", read_qwen3_5},
                                         {"qwen3_5_moe", "Qwen2VLImageProcessor", read_qwen3_5},
                                         {"qwen3_vl", "Qwen2VLImageProcessor", read_qwen3_vl},
                                         {"qwen3_vl_moe", "Qwen2VLImageProcessor", read_qwen3_vl}};

void check_first_step(const ImageProcessor& processor, ImageSize size) {
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > kMaxResizedSide)
    refuse("image_size: is {} x {}; give sides from 1 to {}", size.width, size.height, kMaxResizedSide);
  processor.grid(size, "image_size");
}

}  // namespace

ImageProcessor ImageProcessor::read(const std::filesystem::path& folder, const ImageOptions& options) {
  const std::filesystem::path file = folder / "config.json";
  const Json document = read_json(file);
  const JsonField config(document, file.string());
  const std::string& model_type = config["model_type"].string();
  const auto* family = std::ranges::find(kFamilies, model_type, &ProcessorFamily::model_type);
  if (family == std::end(kFamilies)) {
    refuse(
        "{}: Burnish cannot show images to a model of type `{}`; choose Qwen3.5, Qwen3-VL, Gemma 4, or a Gemma 3 of "
        "4B or more",
        file.string(), model_type);
  }

  ProcessorSettings settings(folder, options.processor_kwargs);
  const JsonField class_name = settings.stored()["image_processor_type"];
  if (class_name && !class_name.string().starts_with(family->class_name))
    class_name.reject(fmt::format("must be {} for this model; restore the model's own file", family->class_name));
  ImageProcessor processor = family->read(config, settings);
  settings.refuse_the_rest();
  processor.options = options;
  if (options.size) check_first_step(processor, *options.size);
  return processor;
}

}  // namespace burnish
