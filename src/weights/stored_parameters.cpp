#include "weights/stored_parameters.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <vector>

#include "core/error.h"

namespace burnish {
namespace {

/// Enough that a copy to a GPU runs at full speed, and few enough that converted values are still in the cache.
constexpr int64_t kValuesPerPiece = 1 << 20;

}  // namespace

void read_rows(const StoredTensor& tensor, DType dtype, const ReadRows& read) {
  const DType stored_type = tensor.dtype.value();
  const int64_t columns = tensor.shape.back();
  const int64_t row_bytes = columns * size_of(stored_type);
  const int64_t rows = std::ssize(tensor.bytes) / row_bytes;
  const int64_t step = std::clamp<int64_t>(kValuesPerPiece / columns, 1, rows);
  std::vector<std::byte> converted(stored_type == dtype ? 0 : step * columns * size_of(dtype));
  std::vector<float> decoded(tensor.is_in_fp8() ? step * columns : 0);
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    const auto piece = tensor.bytes.subspan(first * row_bytes, count * row_bytes);
    if (tensor.is_in_fp8()) {
      read_values(tensor, first * columns, std::span(decoded).first(count * columns));
      convert_values(decoded.data(), DType::F32, converted.data(), dtype, count * columns);
    } else if (stored_type != dtype) {
      convert_values(piece.data(), stored_type, converted.data(), dtype, count * columns);
    }
    read(stored_type == dtype ? piece.data() : converted.data(), first, count);
    drop_mapped_pages(piece);
  }
  drop_mapped_pages(tensor.bytes);  // The kernel maps the neighbours of each page that is read.
}

std::vector<float> mean_row(const StoredTensor& tensor) {
  std::vector<float> row(tensor.shape.back());
  std::vector<double> sums(row.size());
  read_rows(tensor, DType::F32, [&](const void* values, int64_t /*first*/, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(row.data(), static_cast<const std::byte*>(values) + i * row.size() * sizeof(float),
                  row.size() * sizeof(float));
      std::ranges::transform(sums, row, sums.begin(), std::plus());
    }
  });
  std::ranges::transform(sums, row.begin(), [&](double sum) { return sum / static_cast<double>(tensor.shape[0]); });
  return row;
}

ReadRows uploads_to(const Tensor& target, Backend& backend) {
  return [target, &backend](const void* values, int64_t first, int64_t count) {
    backend.upload(values, target.slice_rows(first, count));
  };
}

void write_rows(OutputFile& file, const Tensor& values, DType dtype, Backend& backend) {
  constexpr int64_t kPieceValues = int64_t{1} << 21;
  const int64_t piece_rows = std::max<int64_t>(1, kPieceValues / values.columns);
  std::vector<float> exact;
  std::string rounded;
  for (int64_t first = 0; first < values.rows; first += piece_rows) {
    const Tensor piece = values.slice_rows(first, std::min(piece_rows, values.rows - first));
    exact.resize(piece.size());
    rounded.resize(piece.size() * size_of(dtype));
    backend.download(piece, exact.data());
    convert_values(exact.data(), values.dtype, rounded.data(), dtype, piece.size());
    file.write(rounded);
  }
}

bool holds_same_values(const StoredTensor& tensor, const StoredTensor& copy) {
  if (tensor.dtype != copy.dtype || tensor.shape != copy.shape) return false;
  if (tensor.is_in_fp8()) {
    return copy.is_in_fp8() && std::ranges::equal(tensor.bytes, copy.bytes) &&
           std::ranges::equal(tensor.scales.values->bytes, copy.scales.values->bytes);
  }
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

StoredParameters::StoredParameters(Safetensors file, std::string described_by)
    : file_(std::move(file)), described_by_(std::move(described_by)), layout_(find_layout(file_)) {}

const StoredTensor& StoredParameters::match(const Parameter& parameter, const std::string& name, const Shape& shape) {
  const StoredTensor* tensor = file_.find(name);
  if (tensor == nullptr) {
    refuse("{}: lacks tensor `{}`, which {} calls for; check that the two belong together", file_.source(), name,
           described_by_);
  }
  if (!is_floating(*tensor)) {
    refuse("{}: tensor `{}` has type {}; use weights in fp32, fp16 or bf16", tensor->file, name, tensor->type_name);
  }
  check_shape(name, tensor->shape, shape);
  matched_[{parameter.site, parameter.role}].push_back(tensor);
  return *tensor;
}

void StoredParameters::check_shape(const std::string& name, const Shape& actual, const Shape& expected) const {
  if (actual == expected) return;
  refuse("{}: tensor `{}` has shape {}, but {} calls for {}; check that the two belong together",
         file_.find(name)->file, name, describe(actual), described_by_, describe(expected));
}

void StoredParameters::refuse_the_rest(const std::function<bool(std::string_view)>& is_known) const {
  std::set<const StoredTensor*> used;
  for (const auto& [key, tensors] : matched_) used.insert(tensors.begin(), tensors.end());
  for (const auto& [name, tensor] : file_.tensors()) {
    if (used.contains(&tensor) || is_known(name)) continue;
    refuse("{}: holds tensor `{}`, for which {} has no place; check that the two belong together", tensor.file, name,
           described_by_);
  }
}

int64_t StoredParameters::read(const Parameter& parameter, DType dtype, const ReadRows& receive) const {
  int64_t rows = 0;
  for (const StoredTensor* tensor : at(parameter.site, parameter.role)) {
    StoredTensor matrix = *tensor;
    const int64_t columns = parameter.value.columns;
    if (parameter.site.is_of_tower() && !matrix.is_in_fp8())  // It may be a convolution's kernel, or a scalar.
      matrix.shape = {count_of(matrix) / columns, columns};
    if (matrix.shape.back() != columns) fail("{}: was checked against another model", matrix.file);
    read_rows(matrix, dtype, [&](const void* values, int64_t /*first*/, int64_t count) {
      receive(values, std::exchange(rows, rows + count), count);
    });
  }
  return rows;
}

}  // namespace burnish
