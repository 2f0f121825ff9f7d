#include "families/base_weights.h"

#include <cmath>
#include <cstring>

#include "core/error.h"
#include "nn/decoder.h"

namespace burnish {
namespace {

/// Weight decay leaves the rows of unused tokens vanishingly small rather than exactly zero.
constexpr float kAsGoodAsZero = 1e-16F;

/// `copy` has the same shape.
bool holds_same_values(const StoredTensor& tensor, const StoredTensor& copy) {
  if (tensor.dtype != copy.dtype) return false;
  const int64_t row_bytes = tensor.shape.back() * size_of(tensor.dtype.value());
  bool same = true;
  read_rows(tensor, tensor.dtype.value(), [&](const void* values, int64_t first, int64_t count) {
    const auto piece = copy.bytes.subspan(first * row_bytes, count * row_bytes);
    same = same && std::memcmp(values, piece.data(), piece.size()) == 0;
    drop_mapped_pages(piece);
  });
  drop_mapped_pages(copy.bytes);
  return same;
}

/// A tied matrix may be stored under the embedding's name, the head's, or both.
void match_tied_matrix(const DecoderSpec& decoder, const Parameter& embedding, StoredParameters& stored) {
  const Parameter head{.site = {.part = Part::Head}, .value = embedding.value};
  const std::string head_name = tensor_name(decoder, head, stored.layout());
  const std::string name = tensor_name(decoder, embedding, stored.layout());
  const bool has_head = stored.file().find(head_name) != nullptr;
  const bool has_both = has_head && stored.file().find(name) != nullptr;
  const StoredTensor& matrix = stored.match(embedding, has_head && !has_both ? head_name : name);
  if (has_both && !holds_same_values(matrix, stored.match(head, head_name))) {
    refuse("{}: `{}` differs from `{}`, though config.json ties them; set `tie_word_embeddings` to false there",
           stored.file().source(), head_name, name);
  }
}

}  // namespace

BaseWeights::BaseWeights(const std::filesystem::path& folder, const ModelConfig& config)
    : stored_(Safetensors::open_model(folder), "config.json") {
  for (const Parameter& parameter : list_parameters({.decoder = config.decoder})) {
    if (config.decoder.tied_head && parameter.site.part == Part::Embedding) {
      match_tied_matrix(config.decoder, parameter, stored_);
    } else {
      stored_.match(parameter, tensor_name(config.decoder, parameter, stored_.layout()));
    }
  }
  stored_.refuse_the_rest([&](std::string_view name) {
    return name.ends_with(".rotary_emb.inv_freq") || (config.multimodal && is_vision_tensor(name));
  });
}

void BaseWeights::load(const Parameters& parameters, Backend& backend) const {
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.role == Role::Weight || parameter.role == Role::Bias) stored_.upload(parameter, backend);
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
