#include "weights/gguf/rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/parallel.h"
#include "weights/stored_parameters.h"

namespace burnish::gguf {
namespace {

constexpr int64_t kValuesPerTask = 1 << 18;
constexpr int64_t kTasksAtOnce = 32;

template <typename Word>
void gather(const std::byte* first, int64_t stride, DType dtype, std::vector<float>& values) {
  std::vector<Word> words(values.size());
  for (size_t i = 0; i < words.size(); ++i) std::memcpy(&words[i], first + i * stride * sizeof(Word), sizeof(Word));
  convert_values(words.data(), dtype, values.data(), DType::F32, std::ssize(values));
}

void read_row(const Rows& rows, DType dtype, int64_t row, std::vector<float>& values) {
  const std::byte* first = rows.stored->bytes.data() + rows.start(row) * size_of(dtype);
  if (rows.stride == 1) {
    read_values(*rows.stored, rows.start(row), values);
  } else if (rows.stored->is_in_fp8()) {
    for (int64_t i = 0; i < rows.columns; ++i)
      read_values(*rows.stored, rows.start(row) + i * rows.stride, {&values[i], 1});
  } else {
    (dtype == DType::F32 ? gather<uint32_t> : gather<uint16_t>)(first, rows.stride, dtype, values);
  }
  if (rows.adjust) rows.adjust(row, values);
}

void check_range(const std::vector<float>& values, Type type, const std::string& name, const std::string& file) {
  const float largest = largest_value(type);
  const auto wild = std::ranges::find_if_not(values, [largest](float value) { return std::abs(value) <= largest; });
  if (wild == values.end()) return;
  if (!std::isfinite(*wild))
    refuse("{}: what becomes `{}` holds NaN or infinity; use an earlier checkpoint", file, name);
  refuse({.suggestions = {{"quantization", "bf16"}}}, "{}: what becomes `{}` holds {}, which is too large for {}; use",
         file, name, *wild, name_of(type));
}

void write_part(OutputFile& file, const Rows& rows, Type type, const std::string& name, int threads) {
  const DType dtype = rows.stored->dtype.value();
  const int64_t size = row_bytes(type, rows.columns);
  const int64_t per_task = ceil_div(kValuesPerTask, rows.columns);
  std::string bytes;
  for (int64_t first = 0; first < rows.count; first += per_task * kTasksAtOnce) {
    const int64_t count = std::min(per_task * kTasksAtOnce, rows.count - first);
    bytes.resize(count * size);
    for_each_in_parallel(ceil_div(count, per_task), threads, [&](int64_t task) {
      std::vector<float> values(rows.columns);
      for (int64_t i = task * per_task; i < std::min((task + 1) * per_task, count); ++i) {
        read_row(rows, dtype, first + i, values);
        check_range(values, type, name, rows.stored->file);
        encode_row(values, type, &bytes[i * size]);
      }
    });
    file.write(bytes);
    drop_mapped_pages(rows.stored->bytes);
  }
}

}  // namespace

Rows rows_of(const StoredTensor& stored) {
  const Shape& shape = stored.shape;
  return {.stored = &stored,
          .count = std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies()),
          .columns = shape.back(),
          .start = [columns = shape.back()](int64_t row) { return row * columns; }};
}

Rows rows_in_order(const StoredTensor& stored, Order order) {
  const int64_t columns = stored.shape.size() == 1 ? 1 : stored.shape.back();
  return {.stored = &stored,
          .count = stored.shape[0],
          .columns = columns,
          .start = [columns, order = std::move(order)](int64_t row) { return order(row) * columns; }};
}

Rows adjusted(Rows rows, std::function<void(int64_t row, std::span<float> values)> adjust) {
  rows.adjust = [first = std::move(rows.adjust), second = std::move(adjust)](int64_t row, std::span<float> values) {
    if (first) first(row, values);
    second(row, values);
  };
  return rows;
}

Rows with_columns_in_order(Rows rows, const Order& order) {
  std::vector<int64_t> sources(rows.columns);
  for (int64_t column = 0; column < rows.columns; ++column) sources[column] = order(column);
  return adjusted(std::move(rows), [sources](int64_t /*row*/, std::span<float> values) {
    const std::vector<float> given(values.begin(), values.end());
    std::ranges::transform(sources, values.begin(), [&](int64_t source) { return given[source]; });
  });
}

Entry make_entry(std::string name, Shape shape, std::vector<Rows> parts, int threads, std::optional<Type> fixed_type) {
  for (const Rows& rows : parts) {
    if (is_floating(*rows.stored)) continue;
    refuse("{}: what becomes `{}` has type {}; export an unquantised model", rows.stored->file, name,
           rows.stored->type_name);
  }
  auto write_values = [name, parts = std::move(parts), threads](OutputFile& file, Type type) {
    for (const Rows& rows : parts) write_part(file, rows, type, name, threads);
  };
  return {
      .name = std::move(name), .type = fixed_type, .shape = std::move(shape), .write_values = std::move(write_values)};
}

}  // namespace burnish::gguf
