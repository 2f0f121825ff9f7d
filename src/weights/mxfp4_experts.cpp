#include "weights/mxfp4_experts.h"

#include "core/error.h"
#include "ops/mxfp4.h"

namespace burnish {
namespace {

constexpr std::string_view kCodes = "_blocks";
constexpr std::string_view kExponents = "_scales";

const StoredTensor* find_bytes(const Safetensors& file, const std::string& name, const Shape& shape) {
  const StoredTensor* part = file.find(name);
  if (part == nullptr) refuse("{}: lacks tensor `{}`; download or make the model again", file.source(), name);
  if (part->dtype != DType::U8 || part->shape != shape) {
    refuse("{}: tensor `{}` is {} {}, but config.json calls for U8 {}; check that the two belong together", part->file,
           name, part->type_name, describe(part->shape), describe(shape));
  }
  return part;
}

Tensor view_of(const StoredTensor& tensor, int64_t columns) {
  return {const_cast<std::byte*>(tensor.bytes.data()), DType::U8, std::ssize(tensor.bytes) / columns, columns, columns};
}

}  // namespace

bool Mxfp4Experts::can_hold(const DecoderSpec& decoder) {
  const auto fits = [](const ExpertsSpec& experts) { return experts.inputs_first && experts.width % kMxfp4Block == 0; };
  return decoder.has_experts() && decoder.width % kMxfp4Block == 0 &&
         std::ranges::all_of(decoder.all<ExpertsSpec>(), fits);
}

std::optional<Mxfp4Experts> Mxfp4Experts::find(const Safetensors& file, const std::string& name,
                                               const DecoderSpec& decoder, Site site) {
  const std::string codes_name = name + std::string(kCodes);
  if (!site.is_of_experts() || !can_hold(decoder) || file.find(codes_name) == nullptr) return std::nullopt;
  Mxfp4Experts experts;
  experts.shape_ = decoder.projection_at(site);
  Shape shape = {experts.shape_.experts, experts.shape_.outputs, experts.shape_.inputs / kMxfp4Block};
  experts.exponents_ = find_bytes(file, name + std::string(kExponents), shape);
  shape.push_back(kMxfp4Block / 2);
  experts.codes_ = find_bytes(file, codes_name, shape);
  return experts;
}

bool Mxfp4Experts::is_part(std::string_view name) { return name.ends_with(kCodes) || name.ends_with(kExponents); }

void Mxfp4Experts::decode(int64_t first_row, std::span<float> values) const {
  const int64_t outputs = shape_.outputs;
  const int64_t inputs = shape_.inputs;
  const Tensor codes = view_of(*codes_, inputs / 2);
  const Tensor exponents = view_of(*exponents_, inputs / kMxfp4Block);
  auto value = values.begin();
  for (int64_t row = first_row; value != values.end(); ++row) {
    const int64_t first_output = row / inputs * outputs;
    const int64_t input = row % inputs;
    for (int64_t output = 0; output < outputs; ++output)
      *value++ = mxfp4_value(codes, exponents, first_output + output, input);
  }
}

}  // namespace burnish
