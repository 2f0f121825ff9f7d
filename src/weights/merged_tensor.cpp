#include "weights/merged_tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/parallel.h"
#include "weights/low_rank_update.h"
#include "weights/model_files.h"

namespace burnish {
namespace {

constexpr int64_t kValuesPerWrite = 1 << 23;
constexpr int64_t kRowsPerTask = 16;

constexpr float kLargestFloat16 = 65504;

/// Rounds to nearest, ties to even. The magnitude is at most kLargestFloat16.
uint16_t to_float16(float value) {
  const int exponent = std::max(std::ilogb(value), -14);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), 10 - exponent)));
  return static_cast<uint16_t>((std::signbit(value) ? 0x8000 : 0) + ((exponent + 14) << 10) + units);
}

/// False if the type cannot hold one of the values.
bool store(std::span<const float> values, DType dtype, char* bytes) {
  const float largest = dtype == DType::F16 ? kLargestFloat16 : to_float({0x7f7f});
  if (!std::ranges::all_of(values, [largest](float value) { return std::abs(value) <= largest; })) return false;
  if (dtype != DType::F16) {
    convert_values(values.data(), DType::F32, bytes, dtype, std::ssize(values));
    return true;
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t half = to_float16(values[i]);
    std::memcpy(bytes + i * sizeof(half), &half, sizeof(half));
  }
  return true;
}

void copy_bytes(std::span<const std::byte> bytes, OutputFile& file) {
  for (int64_t first = 0; first < std::ssize(bytes); first += kValuesPerWrite) {
    const auto piece = bytes.subspan(first, std::min(kValuesPerWrite, std::ssize(bytes) - first));
    file.write({reinterpret_cast<const char*>(piece.data()), piece.size()});
    drop_mapped_pages(piece);
  }
}

/// The rows of a merged tensor, in fp32.
class MergedRows {
 public:
  MergedRows(const MergedTensor& tensor, int threads)
      : tensor_(tensor),
        is_replaced_(tensor.change.replacement != nullptr),
        source_(is_replaced_ ? *tensor.change.replacement : *tensor.base),
        columns_(tensor.shape.empty() ? 1 : tensor.shape.back()),
        rows_(std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies()) / columns_) {
    if (!is_replaced_ && tensor.packed) quantized_ = std::make_shared<QuantizedMatrix>(tensor.packed->read());
    if (!is_replaced_ && tensor.rounded) quantized_ = tensor.rounded->take(threads);
    if (!is_replaced_ && tensor.new_rows > 0) mean_ = mean_row(source_);
    if (tensor.change.a != nullptr) update_.emplace(tensor.change, tensor.inputs_first, tensor.first_row, rows_);
  }

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  const StoredTensor& source() const { return source_; }

  void compute(int64_t first, std::span<float> values) const {
    read_source(first, values);
    if (update_) update_->add_to(values, first);
    const TensorChange& change = tensor_.change;
    for (int64_t i = 0; i < std::ssize(values) / columns_; ++i) {
      const auto row = values.subspan(i * columns_, columns_);
      if (change.magnitudes != nullptr) scale_to_magnitude(first + i, row);
      if (const auto token = std::ranges::find(change.tokens, first + i); token != change.tokens.end())
        read_values(*change.token_rows, (token - change.tokens.begin()) * columns_, row);
    }
  }

 private:
  void read_source(int64_t first, std::span<float> values) const {
    if (quantized_) return quantized_->decode(((tensor_.rounded ? tensor_.first_row : 0) + first) * columns_, values);
    if (tensor_.mxfp4 && !is_replaced_) return tensor_.mxfp4->decode(first, values);
    const int64_t stored_rows = mean_.empty() ? rows_ : rows_ - tensor_.new_rows;
    const int64_t stored = std::clamp<int64_t>((stored_rows - first) * columns_, 0, std::ssize(values));
    read_values(source_, first * columns_, values.first(stored));
    for (size_t i = stored; i < values.size(); ++i) values[i] = mean_[i % columns_];
  }

  void scale_to_magnitude(int64_t index, std::span<float> row) const {
    float magnitude = 0;
    read_values(*tensor_.change.magnitudes, index, {&magnitude, 1});
    const double norm = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (float& value : row) value = norm > 0 ? static_cast<float>(value * (magnitude / norm)) : value;
  }

  const MergedTensor& tensor_;
  bool is_replaced_;
  const StoredTensor& source_;
  int64_t columns_;
  int64_t rows_;
  std::shared_ptr<const QuantizedMatrix> quantized_;
  std::vector<float> mean_;
  std::optional<LowRankUpdate> update_;
};

MergedTensor unchanged(const Safetensors& file, const std::string& name, const StoredTensor& stored) {
  MergedTensor tensor{.name = name, .base = &stored, .packed = PackedMatrix::find(file, name)};
  if (!tensor.packed && !stored.dtype)
    refuse("{}: tensor `{}` has type {}, which Burnish cannot write; remove it", stored.file, name, stored.type_name);
  tensor.shape = tensor.packed ? tensor.packed->shape() : stored.shape;
  tensor.dtype = tensor.packed ? tensor.packed->dtype() : stored.dtype.value();
  if (stored.is_in_fp8()) tensor.dtype = DType::BF16;
  return tensor;
}

}  // namespace

std::shared_ptr<const QuantizedMatrix> RoundedMatrix::take(int threads) {
  if (!codes_) codes_ = std::make_shared<QuantizedMatrix>(quantize(pieces_, format_, threads));
  return ++taken_ % pieces_.size() == 0 ? std::exchange(codes_, nullptr) : codes_;
}

void MergedTensor::write_values(OutputFile& file, int threads) const {
  const bool is_changed = change.replacement != nullptr || change.a != nullptr || change.token_rows != nullptr;
  const bool is_decoded = packed || rounded || mxfp4 || base->is_in_fp8();
  if (base->bytes.empty() || (!is_changed && !is_decoded && new_rows == 0)) return copy_bytes(base->bytes, file);
  const MergedRows merged(*this, threads);
  const int64_t rows = merged.rows();
  const int64_t columns = merged.columns();
  const int64_t rows_per_piece = round_up(ceil_div(kValuesPerWrite, columns), kRowsPerTask);
  std::string piece;
  for (int64_t start = 0; start < rows; start += rows_per_piece) {
    const int64_t count = std::min(rows_per_piece, rows - start);
    piece.resize(count * columns * size_of(dtype));
    for_each_in_parallel(ceil_div(count, kRowsPerTask), threads, [&](int64_t task) {
      const int64_t row = start + task * kRowsPerTask;
      std::vector<float> values(std::min(kRowsPerTask, rows - row) * columns);
      merged.compute(row, values);
      if (store(values, dtype, &piece[(row - start) * columns * size_of(dtype)])) return;
      refuse("`{}` would hold NaN or infinity in {}; merge an earlier checkpoint", name, name_of(dtype));
    });
    file.write(piece);
    drop_mapped_pages(merged.source().bytes);
  }
}

std::map<std::string, MergedTensor> unchanged_tensors(const BaseWeights& base, const ModelConfig& model,
                                                      bool decodes_experts) {
  const Safetensors& file = base.file();
  std::map<std::string, MergedTensor> tensors;
  for (const auto& [name, stored] : file.tensors()) {
    if (PackedMatrix::is_part(file, name) || (decodes_experts && Mxfp4Experts::is_part(name))) continue;
    if (tensors.emplace(plain_name(name), unchanged(file, name, stored)).second) continue;
    refuse("{}: holds `{}` under two names; download or make the model again", file.source(), name);
  }
  for (const auto& [site, experts] : base.mxfp4()) {
    if (!decodes_experts) break;
    const Projection matrix = model.decoder.projection_at(site);
    const std::string name = module_name(site, kTextLayout);
    tensors[name] = {.name = name,
                     .shape = {matrix.experts, matrix.inputs, matrix.outputs},
                     .dtype = DType::BF16,
                     .base = &experts.codes(),
                     .mxfp4 = experts};
  }
  for (const Path path : {paths::kEmbedding, paths::kHead, paths::kPerLayerTable}) {
    const auto found = tensors.find(module_name({.path = path}, kTextLayout) + ".weight");
    if (found != tensors.end())
      found->second.new_rows =
          model.decoder.vocabulary - std::exchange(found->second.shape[0], model.decoder.vocabulary);
  }
  return tensors;
}

Json unchanged_config(const std::filesystem::path& folder, const BaseWeights& base, const ModelConfig& model,
                      bool decodes_experts) {
  Json config = read_changed_config(folder, model.changes);
  if (base.mxfp4().empty() || decodes_experts) erase_from_config(config, "quantization_config");
  // The Python files that it names are not copied, and transformers needs none of them.
  erase_from_config(config, "auto_map");
  for (const auto& [key, id] : model.changed_tokens) set_in_config(config, key, id);
  if (model.new_rows > 0) set_in_config(config, "vocab_size", model.decoder.vocabulary);
  if (model.new_rows > 0 && model.decoder.per_layer_width() > 0)
    set_in_config(config, "vocab_size_per_layer_input", model.decoder.vocabulary);
  return config;
}

}  // namespace burnish
