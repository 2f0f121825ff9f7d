#include "weights/bitsandbytes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/arithmetic.h"
#include "core/error.h"
#include "families/fields.h"
#include "families/tensor_names.h"

namespace burnish {
namespace {

constexpr std::string_view kWeight = ".weight";

/// The tensor whose bytes are JSON, or null.
const StoredTensor* find_description(const Safetensors& file, std::string_view name) {
  const StoredTensor* nf4 = file.find(fmt::format("{}.quant_state.bitsandbytes__nf4", name));
  return nf4 != nullptr ? nf4 : file.find(fmt::format("{}.quant_state.bitsandbytes__fp4", name));
}

/// Without a `dtype`, the bytes count, whatever their label: sharded training needs codes that pass for floats.
const StoredTensor* find_part(const Safetensors& file, const std::string& name, std::optional<DType> dtype,
                              int64_t count) {
  const StoredTensor* part = file.find(name);
  if (part == nullptr) refuse("{}: lacks tensor `{}`; download or make the model again", file.source(), name);
  if ((dtype && part->dtype != dtype) || std::ssize(part->bytes) != count * size_of(dtype.value_or(DType::U8))) {
    refuse("{}: tensor `{}` is {} {}, but its matrix calls for {} values in {}; download or make the model again",
           part->file, name, part->type_name, describe(part->shape), count, name_of(dtype.value_or(DType::U8)));
  }
  return part;
}

DType read_dtype(const JsonField& field) {
  if (field.string() == "bfloat16") return DType::BF16;
  if (field.string() == "float16") return DType::F16;
  if (field.string() != "float32") field.reject("must be bfloat16, float16 or float32; make the model again");
  return DType::F32;
}

template <typename T>
void copy_values(const StoredTensor* tensor, std::vector<T>& values) {
  values.resize(tensor->bytes.size() / sizeof(T));
  std::memcpy(values.data(), tensor->bytes.data(), tensor->bytes.size());
  drop_mapped_pages(tensor->bytes);
}

}  // namespace

std::vector<QuantizedSpec> read_quantization_config(const JsonField& config, const DecoderSpec& decoder) {
  if (!is_on(config)) return {};
  if (config["quant_method"].string_or("bitsandbytes") != "bitsandbytes" || !config["load_in_4bit"].boolean_or(false)) {
    config.reject(
        "is not FP8, bitsandbytes' 4-bit kind or gpt-oss's MXFP4, the only ones that Burnish reads; use the model's "
        "release "
        "in bf16, fp16 or fp32");
  }
  const op::Quantization format = quantization_in(4, config["bnb_4bit_use_double_quant"].boolean_or(false));
  std::vector<std::string> skipped;
  for (const JsonField& name : one_or_many(config["llm_int8_skip_modules"]))
    skipped.push_back("." + name.string() + ".");

  std::vector<QuantizedSpec> quantized;
  for (const Site site : decoder.projection_sites()) {
    if (site.is_of_experts()) continue;
    std::string names;
    for (const NameLayout& layout : kNameLayouts) names += fmt::format(".{}. ", module_name(site, layout));
    const auto names_it = [&](const std::string& part) { return names.find(part) != std::string::npos; };
    if (std::ranges::none_of(skipped, names_it)) quantized.push_back({site, format});
  }
  return quantized;
}

std::optional<PackedMatrix> PackedMatrix::find(const Safetensors& file, const std::string& name) {
  const StoredTensor* stored = find_description(file, name);
  if (stored == nullptr) return std::nullopt;
  const std::string source = fmt::format("{}, the quantisation state of `{}`", stored->file, name);
  const Json json = parse_json({reinterpret_cast<const char*>(stored->bytes.data()), stored->bytes.size()}, source);
  const JsonField state(json, source);

  PackedMatrix matrix;
  for (const JsonField& extent : state["shape"].items()) matrix.shape_.push_back(extent.integer_in(1, 1 << 24));
  if (matrix.shape_.size() != 2) state["shape"].reject("must hold two numbers; make the model again");
  const int64_t block_size = state["blocksize"].integer_in(32, 4096);
  if (!std::has_single_bit<uint64_t>(block_size))
    state["blocksize"].reject("must be a power of two; make the model again");
  const bool nested = static_cast<bool>(state["nested_offset"]);
  matrix.format_ = {.bits = 4, .block_size = block_size, .nested = nested};
  matrix.dtype_ = read_dtype(state["dtype"]);

  const int64_t count = matrix.shape_[0] * matrix.shape_[1];
  const int64_t blocks = ceil_div(count, block_size);
  matrix.codes_ = find_part(file, name, std::nullopt, ceil_div(count, 2));
  matrix.code_values_ = find_part(file, name + ".quant_map", DType::F32, 16);
  matrix.scales_ = find_part(file, name + ".absmax", nested ? DType::U8 : DType::F32, blocks);
  if (nested) {
    state["nested_blocksize"].integer_in(op::kScalesPerNest, op::kScalesPerNest);
    matrix.scale_values_ = find_part(file, name + ".nested_quant_map", DType::F32, 256);
    matrix.scale_scales_ = find_part(file, name + ".nested_absmax", DType::F32, ceil_div(blocks, op::kScalesPerNest));
    matrix.scale_offset_ = static_cast<float>(state["nested_offset"].number());
  }
  return matrix;
}

bool PackedMatrix::is_part(const Safetensors& file, std::string_view name) {
  const size_t end = name.rfind(kWeight);
  if (end == std::string_view::npos || name.ends_with(kWeight)) return false;
  return find_description(file, name.substr(0, end + kWeight.size())) != nullptr;
}

QuantizedMatrix PackedMatrix::read() const {
  QuantizedMatrix matrix{.format = format_, .scale_offset = scale_offset_};
  copy_values(codes_, matrix.codes);
  copy_values(code_values_, matrix.code_values);
  if (format_.nested) {
    copy_values(scales_, matrix.scale_codes);
    copy_values(scale_values_, matrix.scale_values);
    copy_values(scale_scales_, matrix.scale_scales);
  } else {
    copy_values(scales_, matrix.scales);
  }
  return matrix;
}

}  // namespace burnish
