#include "families/base_weights.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "nn/decoder.h"

namespace burnish {
namespace {

/// Weight decay leaves the rows of unused tokens vanishingly small rather than exactly zero.
constexpr float kAsGoodAsZero = 1e-16F;

/// A tied matrix may be stored under the embedding's name, the head's, or both.
void match_tied_matrix(const DecoderSpec& decoder, const Parameter& embedding, StoredParameters& stored) {
  const Parameter head{.site = {.part = Part::Head}, .value = embedding.value};
  const std::string head_name = tensor_name(decoder, head, stored.layout());
  const std::string name = tensor_name(decoder, embedding, stored.layout());
  const bool has_head = stored.file().find(head_name) != nullptr;
  const bool has_both = has_head && stored.file().find(name) != nullptr;
  const StoredTensor& matrix = stored.match(embedding, has_head && !has_both ? head_name : name);
  const StoredTensor& as_head = stored.match(head, has_head ? head_name : name);  // An adapter may untie them.
  if (has_both && !holds_same_values(matrix, as_head)) {
    refuse("{}: `{}` differs from `{}`, though config.json ties them; set `tie_word_embeddings` to false there",
           stored.file().source(), head_name, name);
  }
}

/// For a place that the decoder keeps unquantised.
void upload_decoded(const QuantizedMatrix& matrix, const Tensor& target, Backend& backend) {
  constexpr int64_t kRowsAtOnce = 256;
  for (int64_t first = 0; first < target.rows; first += kRowsAtOnce) {
    const Tensor rows = target.slice_rows(first, std::min(kRowsAtOnce, target.rows - first));
    std::vector<float> values(rows.size());
    std::vector<std::byte> converted(rows.bytes());
    matrix.decode(first * rows.columns, values);
    convert_values(values.data(), DType::F32, converted.data(), rows.dtype, rows.size());
    backend.upload(converted.data(), rows);
  }
}

}  // namespace

BaseWeights::BaseWeights(const std::filesystem::path& folder, const ModelConfig& config)
    : stored_(Safetensors::open_model(folder), "config.json") {
  std::set<std::string, std::less<>> packed_names;
  for (const Parameter& parameter : list_parameters({.decoder = config.decoder})) {
    const std::string name = tensor_name(config.decoder, parameter, stored_.layout());
    const Part part = parameter.site.part;
    const bool is_linear =
        parameter.role == Role::Weight && (part == Part::Head || std::ranges::count(kProjections, part) > 0);
    if (const auto packed = is_linear ? PackedMatrix::find(file(), name) : std::nullopt) {
      stored_.check_shape(parameter, name, packed->shape());
      packed_.emplace(parameter.site, *packed);
      packed_names.insert(name);
    } else if (config.decoder.tied_head && part == Part::Embedding) {
      match_tied_matrix(config.decoder, parameter, stored_);
    } else {
      stored_.match(parameter, name);
    }
  }
  stored_.refuse_the_rest([&](std::string_view name) {
    return packed_names.contains(name) || PackedMatrix::is_part(file(), name) ||
           name.ends_with(".rotary_emb.inv_freq") || (config.multimodal && is_vision_tensor(name));
  });
}

std::vector<QuantizedSpec> BaseWeights::quantized() const {
  std::vector<QuantizedSpec> specs;
  for (const auto& [site, matrix] : packed_) {
    if (site.part != Part::Head) specs.push_back({site, matrix.format()});
  }
  return specs;
}

void BaseWeights::load(const Parameters& parameters, Backend& backend, std::span<const QuantizedSpec> quantized,
                       int threads) const {
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.role == Role::Weight && packed_.contains(parameter.site)) {
      upload_decoded(packed_.at(parameter.site).read(), parameter.value, backend);
    } else if (parameter.role == Role::Weight || parameter.role == Role::Bias) {
      stored_.upload(parameter, backend);
    }
  }
  for (const auto& [site, format] : quantized) {
    const QuantizedMatrix matrix =
        packed_.contains(site) ? packed_.at(site).read() : quantize(stored_.at(site, Role::Weight), format, threads);
    for (const Parameter& parameter : parameters.all()) {
      if (parameter.site != site || parameter.role < Role::Codes) continue;
      const auto bytes = matrix.bytes_of(parameter.role);
      if (std::ssize(bytes) != parameter.value.bytes()) fail("{}: was planned for in another format", file().source());
      backend.upload(bytes.data(), parameter.value);
    }
  }
}

void BaseWeights::load_trained(const Parameters& parameters, Backend& backend) const {
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.working) stored_.upload(parameter, backend);
  }
}

std::vector<int32_t> BaseWeights::untrained_tokens(std::span<const int32_t> tokens) const {
  const StoredTensor& embedding = stored_.at({.part = Part::Embedding}, Role::Weight);
  const DType dtype = embedding.dtype.value();
  const int64_t width = embedding.shape[1];
  std::vector<bool> wanted(embedding.shape[0]);
  for (const int32_t token : tokens) {
    if (token < 0 || token >= std::ssize(wanted)) fail("token {} has no embedding", token);
    wanted[token] = true;
  }

  std::vector<int32_t> untrained;
  read_rows(embedding, dtype, [&](const void* values, int64_t first, int64_t count) {
    const Tensor rows{const_cast<void*>(values), dtype, count, width, width};
    for (int64_t row = 0; row < count; ++row) {
      bool is_zero = wanted[first + row];
      for (int64_t column = 0; is_zero && column < width; ++column) {
        float value = 0;
        convert_values(rows.address(row, column), dtype, &value, DType::F32, 1);
        is_zero = std::abs(value) <= kAsGoodAsZero;
      }
      if (is_zero) untrained.push_back(narrow<int32_t>(first + row));
    }
  });
  return untrained;
}

}  // namespace burnish
