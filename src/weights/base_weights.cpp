#include "weights/base_weights.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/error.h"
#include "nn/decoder.h"

namespace burnish {
namespace {

/// Passes rows `first` up to `end` of a matrix to `receive`. decode(row, values) computes some of them in fp32.
template <typename Decode>
void read_decoded(int64_t first, int64_t end, int64_t columns, DType dtype, const ReadRows& receive, Decode decode) {
  constexpr int64_t kRowsAtOnce = 256;
  for (; first < end; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, end - first);
    std::vector<float> values(count * columns);
    std::vector<std::byte> converted(values.size() * size_of(dtype));
    decode(first, values);
    convert_values(values.data(), DType::F32, converted.data(), dtype, std::ssize(values));
    receive(converted.data(), first, count);
  }
}

void upload_bytes(std::span<const std::byte> bytes, const Tensor& target, Backend& backend) {
  if (std::ssize(bytes) != target.bytes()) fail("a quantised matrix was planned for in another format");
  backend.upload(bytes.data(), target);
}

Safetensors open_checkpoint(const std::filesystem::path& folder, const ModelConfig& config) {
  Safetensors file = Safetensors::open_model(folder);
  if (config.fp8) join_scales(file, *config.fp8);
  return file;
}

}  // namespace

BaseWeights::BaseWeights(const std::filesystem::path& folder, const ModelConfig& config)
    : decoder_(config.decoder),
      other_names_(config.family->checkpoint_names),
      stored_(open_checkpoint(folder, config), "config.json") {
  std::set<const StoredTensor*> coded;
  const std::vector<Site> projections = decoder_.projection_sites();
  for (const Parameter& parameter : list_parameters({.decoder = decoder_})) {
    const Site site = parameter.site;
    const std::string name =
        site.is_of_tower() ? pieces_of(parameter).front().name : tensor_name(parameter, stored_.layout());
    const bool is_linear =
        parameter.role == Role::Weight && (site.path == paths::kHead || std::ranges::count(projections, site) > 0);
    const bool may_be_packed = is_linear || (site.is_of_tower() && parameter.role == Role::Weight);
    if (const auto packed = may_be_packed ? PackedMatrix::find(file(), name) : std::nullopt) {
      stored_.check_shape(name, packed->shape(), stored_shape(decoder_, parameter));
      packed_.emplace(site, *packed);
      coded.insert(file().find(name));
    } else if (const auto experts = is_linear ? Mxfp4Experts::find(file(), name, decoder_, site) : std::nullopt) {
      mxfp4_.emplace(site, *experts);
      coded.insert({&experts->codes(), &experts->exponents()});
    } else if (site.path == paths::kEmbedding || site.path == paths::kHead || site.path == paths::kPerLayerTable) {
      match_vocabulary_matrix(parameter, config.new_rows);
    } else {
      for (const TensorPiece& piece : pieces_of(parameter)) stored_.match(parameter, piece.name, piece.shape);
    }
  }
  stored_.refuse_the_rest(
      [&](std::string_view name) { return coded.contains(file().find(name)) || is_ignored(name, config); });
  if (!mxfp4_.empty() && std::ssize(mxfp4_) != std::ranges::count_if(projections, &Site::is_of_experts))
    refuse("{}: holds only some of the experts in MXFP4; use a release with all or none", file().source());
}

bool BaseWeights::is_ignored(std::string_view name, const ModelConfig& config) const {
  if (config.multimodal && is_vision_tensor(name) && (!decoder_.tower || is_beside_tower(name))) return true;
  return PackedMatrix::is_part(file(), name) || name.ends_with(".rotary_emb.inv_freq") ||
         is_unused_tensor(name, *config.family, decoder_);
}

/// The files may have the new tokens' rows or not. A tied matrix may be stored under the embedding's name, the head's,
/// or both.
void BaseWeights::match_vocabulary_matrix(const Parameter& parameter, int64_t new_rows) {
  const auto match = [&](const Parameter& matrix, const std::string& name) -> const StoredTensor& {
    Shape shape = stored_shape(decoder_, matrix);
    if (const StoredTensor* stored = file().find(name); stored != nullptr && stored->shape != shape)
      shape[0] -= new_rows;
    return stored_.match(matrix, name, shape);
  };
  const std::string name = tensor_name(parameter, stored_.layout());
  if (!decoder_.tied_head || parameter.site.path != paths::kEmbedding) {
    match(parameter, name);
    return;
  }
  const Parameter head{.site = {.path = paths::kHead}, .value = parameter.value};
  const std::string head_name = tensor_name(head, stored_.layout());
  const bool has_head = file().find(head_name) != nullptr;
  const bool has_both = has_head && file().find(name) != nullptr;
  const StoredTensor& matrix = match(parameter, has_head && !has_both ? head_name : name);
  const StoredTensor& as_head = match(head, has_head ? head_name : name);  // An adapter may untie them.
  if (has_both && !holds_same_values(matrix, as_head)) {
    refuse("{}: `{}` differs from `{}`, though config.json ties them; set `tie_word_embeddings` to false there",
           file().source(), head_name, name);
  }
}

std::vector<QuantizedSpec> BaseWeights::quantized() const {
  std::vector<QuantizedSpec> specs;
  for (const auto& [site, matrix] : packed_) {
    if (site.path != paths::kHead && !site.is_of_tower()) specs.push_back({site, matrix.format()});
  }
  return specs;
}

std::vector<QuantizedSpec> BaseWeights::in_fp8() const {
  std::vector<QuantizedSpec> specs;
  for (const Site site : decoder_.projection_sites()) {
    if (packed_.contains(site) || mxfp4_.contains(site)) continue;
    if (const auto format = fp8_format_of(stored_.at(site, Role::Weight))) specs.push_back({site, *format});
  }
  return specs;
}

bool BaseWeights::keeps_fp8_codes(const QuantizedSpec& wanted) const {
  return wanted.format.bits == 8 && !packed_.contains(wanted.site) && !mxfp4_.contains(wanted.site) &&
         fp8_format_of(stored_.at(wanted.site, Role::Weight));
}

QuantizedMatrix BaseWeights::codes_of(const QuantizedSpec& spec, int threads) const {
  if (packed_.contains(spec.site)) return packed_.at(spec.site).read();
  const std::vector<const StoredTensor*>& pieces = stored_.at(spec.site, Role::Weight);
  return keeps_fp8_codes(spec) ? read_fp8_codes(pieces, spec.format) : quantize(pieces, spec.format, threads);
}

void BaseWeights::read(const Parameter& parameter, DType dtype, const ReadRows& receive) const {
  const Site site = parameter.site;
  const int64_t rows = parameter.value.rows;
  const int64_t columns = parameter.value.columns;
  if (parameter.role == Role::Weight && packed_.contains(site)) {
    const QuantizedMatrix matrix = packed_.at(site).read();
    read_decoded(0, rows, columns, dtype, receive,
                 [&](int64_t row, std::span<float> values) { matrix.decode(row * columns, values); });
  } else if (parameter.role == Role::Weight && mxfp4_.contains(site)) {
    const Mxfp4Experts& experts = mxfp4_.at(site);
    read_decoded(0, rows, columns, dtype, receive,
                 [&](int64_t row, std::span<float> values) { experts.decode(row, values); });
    drop_mapped_pages(experts.codes().bytes);
  } else if (const int64_t stored_rows = stored_.read(parameter, dtype, receive); stored_rows < rows) {
    const std::vector<float> mean = mean_row(*stored_.at(site, parameter.role).front());
    read_decoded(stored_rows, rows, columns, dtype, receive, [&](int64_t /*row*/, std::span<float> values) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = mean[i % mean.size()];
    });
  }
}

void BaseWeights::load(const Parameters& parameters, Backend& backend, std::span<const QuantizedSpec> quantized,
                       int threads) const {
  for (const Parameter& parameter : parameters.all()) {
    const auto& [site, role, value, gradient, working] = parameter;
    if (role == Role::Weight || role == Role::Bias) {
      read(parameter, value.dtype, uploads_to(value, backend));
    } else if (mxfp4_.contains(site) && (role == Role::Codes || role == Role::Exponents)) {
      const auto bytes = (role == Role::Codes ? mxfp4_.at(site).codes() : mxfp4_.at(site).exponents()).bytes;
      upload_bytes(bytes, value, backend);
      drop_mapped_pages(bytes);
    }
  }
  for (const QuantizedSpec& spec : quantized) {
    const QuantizedMatrix matrix = codes_of(spec, threads);
    for (const Parameter& parameter : parameters.all()) {
      if (parameter.site == spec.site && parameter.role >= Role::Codes)
        upload_bytes(matrix.bytes_of(parameter.role), parameter.value, backend);
    }
  }
}

void BaseWeights::load_trained(const Parameters& parameters, Backend& backend) const {
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.working) read(parameter, parameter.value.dtype, uploads_to(parameter.value, backend));
  }
}

}  // namespace burnish
