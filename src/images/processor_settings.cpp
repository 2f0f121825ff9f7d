#include "images/processor_settings.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "platform/files.h"

namespace burnish {
namespace {

/// They choose transformers' code, or concern a step that is refused or always taken.
constexpr std::string_view kHarmless[] = {"backend",
                                          "do_convert_rgb",
                                          "pan_and_scan_max_num_crops",
                                          "pan_and_scan_min_crop_size",
                                          "pan_and_scan_min_ratio_to_activate",
                                          "trust_remote_code",
                                          "use_fast"};

}  // namespace

ProcessorSettings::ProcessorSettings(const std::filesystem::path& folder, std::string_view processor_kwargs)
    : file_(folder / "processor_config.json"),
      given_(processor_kwargs.empty() ? Json(Json::Object{}) : parse_json(processor_kwargs, "processor_kwargs")) {
  if (path_exists(file_)) stored_ = read_json(file_);
  const Json* nested = stored_.find("image_processor");
  is_nested_ = nested != nullptr && !nested->is_null();
  if (is_nested_) return;
  file_ = folder / "preprocessor_config.json";
  if (!path_exists(file_)) {
    refuse(
        "{}: has no preprocessor_config.json, which says how its images are prepared; copy that file and any "
        "processor_config.json from the model that it was made from",
        folder.string());
  }
  stored_ = read_json(file_);
}

JsonField ProcessorSettings::operator[](std::string_view key) {
  understood_.emplace(key);
  return given()[key] ? given()[key] : stored()[key];
}

JsonField ProcessorSettings::stored() const {
  const JsonField file(stored_, file_.string());
  return is_nested_ ? file["image_processor"] : file;
}

void ProcessorSettings::refuse_the_rest() const {
  const auto is_unknown = [&](std::string_view key) {
    return !understood_.contains(key) && std::ranges::count(kHarmless, key) == 0;
  };
  for (const JsonField& settings : {given(), stored()}) {
    for (const auto& [key, value] : settings.members()) {
      if (!key.starts_with("do_") || !is_unknown(key)) continue;
      if ((given()[key] ? given()[key] : value).boolean_or(false))
        value.reject("is a step that Burnish does not take; set it to false under `processor_kwargs`");
    }
  }
  for (const auto& [key, value] : given().members()) {
    if (value && !key.starts_with("do_") && is_unknown(key))
      value.reject(fmt::format("is not a setting of this model's images; use {}", fmt::join(understood_, ", ")));
  }
}

}  // namespace burnish
