#include "weights/fp8_checkpoint.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "core/arithmetic.h"
#include "core/error.h"
#include "families/fields.h"
#include "families/tensor_names.h"
#include "weights/name_pattern.h"
#include "weights/stored_values.h"

namespace burnish {
namespace {

/// Each extends the name of the codes. Despite its name, the first multiplies them too.
constexpr std::string_view kScaleEndings[] = {"_scale_inv", "_scale"};
constexpr std::string_view kActivationScaleEndings[] = {"activation_scale", ".input_scale", ".k_scale", ".v_scale",
                                                        ".kv_scale"};
constexpr int64_t kLargestBlock = 1 << 24;

/// Each row is cut into runs that share a scale. Runs of more than 128 values would save next to nothing.
std::optional<op::Quantization> format_for(int64_t columns, int64_t block_columns) {
  const int64_t run = std::gcd(std::gcd(columns, block_columns), 128);
  if (run < 8) return std::nullopt;
  return op::Quantization{.bits = 8, .block_size = run, .nested = false};
}

void read_block(const JsonField& block, Fp8Layout& layout) {
  if (!block) return;
  const std::vector<JsonField> extents = block.items();
  if (extents.size() != 2) block.reject("must hold two numbers; download or make the model again");
  layout.block_rows = extents[0].integer_in(1, kLargestBlock);
  layout.block_columns = extents[1].integer_in(1, kLargestBlock);
}

Fp8Layout read_fine_grained(const JsonField& config) {
  if (config["fmt"].string_or("e4m3") != "e4m3")
    config["fmt"].reject("is not e4m3, the only FP8 that Burnish reads; use the model's release in bf16");
  Fp8Layout layout;
  if (config["weight_block_size"].is_missing()) layout.block_rows = layout.block_columns = 128;
  read_block(config["weight_block_size"], layout);
  return layout;
}

Fp8Layout read_compressed_tensors(const JsonField& config) {
  if (is_on(config["transform_config"]))
    config["transform_config"].reject(
        "rotates the weights, which Burnish cannot undo; use the model's release in bf16");
  Fp8Layout layout;
  for (const auto& [name, group] : config["config_groups"].members()) {
    const JsonField weights = group["weights"];
    if (weights["type"].string_or("int") != "float" || weights["num_bits"].integer_or(8) != 8 ||
        !weights["symmetric"].boolean_or(true) || weights["group_size"].integer_or(-1) > 0) {
      weights.reject(
          "is not FP8 by block, row or matrix, the only kind of compressed-tensors that Burnish reads; use the "
          "model's release in bf16");
    }
    read_block(weights["block_structure"], layout);
  }
  return layout;
}

/// By plain_name, those of the tensors that have scales beside them.
std::set<std::string> coded_among(std::span<const std::string> tensors) {
  std::set<std::string> coded;
  for (const std::string_view name : tensors) {
    for (const std::string_view ending : kScaleEndings) {
      if (name.ends_with(ending)) coded.insert(plain_name(name.substr(0, name.size() - ending.size())));
    }
  }
  return coded;
}

/// Experts are fused, or else the first stands for all.
bool is_among(const std::set<std::string>& coded, Site site, std::span<const Rename> other_names) {
  std::vector<std::string> names = {tensor_name({.site = site}, kTextLayout)};
  if (site.is_of_experts()) names.push_back(names[0].substr(0, names[0].rfind('.')) + ".0.down_proj.weight");
  return std::ranges::any_of(names, [&](const std::string& name) {
    return coded.contains(name) || coded.contains(renamed(name, other_names));
  });
}

/// Modules that are left whole are listed by some dotted parts of their names, or by "re:" and how the names start.
class SkippedModules {
 public:
  explicit SkippedModules(const JsonField& config) {
    for (const std::string_view key : {"modules_to_not_convert", "ignored_layers", "ignore"}) {
      for (const JsonField& item : one_or_many(config[key])) {
        const std::string& text = item.string();
        const auto reject = [item](std::string_view problem) { item.reject(problem); };
        if (text.starts_with("re:")) {
          patterns_.push_back(NamePattern::regex(fmt::format("(?:{}).*", text.substr(3)), reject));
        } else {
          parts_.push_back("." + text + ".");
        }
      }
    }
  }

  bool contains(Site site) const {
    return std::ranges::any_of(kNameLayouts, [&](const NameLayout& layout) {
      const std::string name = module_name(site, layout);
      const std::string dotted = "." + name + ".";
      return std::ranges::any_of(parts_, [&](const auto& part) { return dotted.find(part) != std::string::npos; }) ||
             std::ranges::any_of(patterns_, [&](const NamePattern& pattern) { return pattern.matches(name); });
    });
  }

 private:
  std::vector<std::string> parts_;
  std::vector<NamePattern> patterns_;
};

/// How many of `extent` values each of `scales` serves, or 0 if the two do not fit together.
int64_t block_along(int64_t extent, int64_t scales, int64_t stated) {
  if (scales == 1) return extent;
  if (stated > 0 && scales == ceil_div(extent, stated)) return stated;
  return scales == extent ? 1 : 0;
}

BlockScales fit_scales(const std::string& name, const StoredTensor& codes, StoredTensor scales,
                       const Fp8Layout& layout) {
  if (!is_floating(scales)) {
    refuse("{}: the scales of `{}` have type {}; use a release whose scales are in fp32, fp16 or bf16", scales.file,
           name, scales.type_name);
  }
  const Shape& shape = codes.shape;
  const size_t axes = shape.size();
  BlockScales fitted;
  if (axes >= 2 && count_of(scales) == 1) {
    fitted = {.rows = shape[axes - 2], .columns = shape.back()};
  } else if (axes >= 2 && scales.shape.size() == axes &&
             std::equal(shape.begin(), shape.end() - 2, scales.shape.begin())) {
    fitted = {.rows = block_along(shape[axes - 2], scales.shape[axes - 2], layout.block_rows),
              .columns = block_along(shape.back(), scales.shape.back(), layout.block_columns)};
  }
  if (fitted.rows == 0 || fitted.columns == 0) {
    refuse(
        "{}: `{}` has shape {} and its scales {}, which are not the blocks that config.json states; check that the "
        "two belong together",
        codes.file, name, describe(shape), describe(scales.shape));
  }
  fitted.values = std::make_shared<const StoredTensor>(std::move(scales));
  return fitted;
}

StoredTensor take_scales(Safetensors& file, const std::string& name) {
  for (const std::string_view ending : kScaleEndings) {
    if (auto found = file.tensors().extract(name + std::string(ending))) return std::move(found.mapped());
  }
  refuse("{}: lacks the scales of `{}`; download or make the model again", file.source(), name);
}

}  // namespace

std::optional<Fp8Layout> read_fp8_layout(const JsonField& config, const DecoderSpec& decoder,
                                         std::span<const std::string> tensors, std::span<const Rename> other_names) {
  if (!names_fp8_method(config)) return std::nullopt;
  Fp8Layout layout = (config["quant_method"].string() == "fp8" ? read_fine_grained : read_compressed_tensors)(config);
  const std::set<std::string> coded = coded_among(tensors);
  const SkippedModules skipped(config);
  for (const Site site : decoder.projection_sites()) {
    if (tensors.empty() ? skipped.contains(site) : !is_among(coded, site, other_names)) continue;
    const Projection matrix = decoder.projection_at(site);
    if (const auto format = format_for(matrix.inputs_first ? matrix.outputs : matrix.inputs, layout.block_columns))
      layout.projections.push_back({site, *format});
  }
  return layout;
}

bool names_fp8_method(const JsonField& config) {
  const std::string method = config["quant_method"].string_or("");
  return method == "fp8" || method == "compressed-tensors";
}

void join_scales(Safetensors& file, const Fp8Layout& layout) {
  std::erase_if(file.tensors(), [](const auto& entry) {
    return std::ranges::any_of(kActivationScaleEndings, [&](auto ending) { return entry.first.ends_with(ending); });
  });
  for (auto& [name, tensor] : file.tensors()) {
    if (tensor.type_name != "F8_E4M3") continue;
    tensor.scales = fit_scales(name, tensor, take_scales(file, name), layout);
    tensor.dtype = DType::U8;
  }
}

std::optional<op::Quantization> fp8_format_of(std::span<const StoredTensor* const> pieces) {
  int64_t block_columns = 0;
  for (const StoredTensor* piece : pieces) {
    if (!piece->is_in_fp8()) return std::nullopt;
    block_columns = std::gcd(block_columns, piece->scales.columns);
  }
  return format_for(pieces.front()->shape.back(), block_columns);
}

QuantizedMatrix read_fp8_codes(std::span<const StoredTensor* const> pieces, const op::Quantization& format) {
  QuantizedMatrix matrix{.format = format, .code_values = {e4m3_values().begin(), e4m3_values().end()}};
  matrix.codes.reserve(pieces.size() * pieces.front()->bytes.size());
  for (const StoredTensor* piece : pieces) {
    const auto* codes = reinterpret_cast<const uint8_t*>(piece->bytes.data());
    matrix.codes.insert(matrix.codes.end(), codes, codes + piece->bytes.size());
    for (int64_t first = 0; first < count_of(*piece); first += format.block_size)
      matrix.scales.push_back(scale_of(*piece, first));
    drop_mapped_pages(piece->bytes);
  }
  return matrix;
}

std::vector<QuantizedSpec> with_fp8_codes(std::vector<QuantizedSpec> wanted, std::span<const QuantizedSpec> in_fp8) {
  for (const QuantizedSpec& stored : in_fp8) {
    const auto found = std::ranges::find(wanted, stored.site, &QuantizedSpec::site);
    if (found == wanted.end()) {
      wanted.push_back(stored);
    } else if (found->format.bits >= stored.format.bits) {
      *found = stored;
    }
  }
  return wanted;
}

}  // namespace burnish
