#include <memory>
#include <string>
#include <utility>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>

#include "core/error.h"
#include "data/columnar/columnar.h"
#include "images/image_file.h"
#include "io/base64.h"
#include "io/json.h"

namespace burnish {
namespace {

constexpr int64_t kRowsAtOnce = 256;

/// A fault in the file, in the library's words.
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void check(const arrow::Status& status) {
  if (!status.ok()) throw Unreadable(status.message());
}

template <typename T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

template <typename Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

Json value_at(const arrow::Array& array, int64_t index);

template <typename List>
Json list_at(const List& list, int64_t index) {
  Json::Array items;
  for (int64_t i = 0; i < list.value_length(index); ++i) {
    items.push_back(value_at(*list.values(), list.value_offset(index) + i));
  }
  return items;
}

/// A column's structs all have the same members, so those that a row's own object lacked are stored as nulls.
Json struct_at(const arrow::StructArray& array, int64_t index) {
  Json::Object members;
  for (int field = 0; field < array.num_fields(); ++field) {
    Json value = value_at(*array.field(field), index);
    if (!value.is_null()) members.emplace_back(array.type()->field(field)->name(), std::move(value));
  }
  return members;
}

Json map_at(const arrow::MapArray& map, int64_t index) {
  Json::Object members;
  for (int64_t i = map.value_offset(index); i < map.value_offset(index + 1); ++i) {
    const Json key = value_at(*map.keys(), i);
    const auto* text = key.get_if<std::string>();
    members.emplace_back(text != nullptr ? *text : key.dump(), value_at(*map.items(), i));
  }
  return members;
}

/// Old writers store text as plain bytes. Other bytes do no harm in a column that is not read.
Json text_or_mark(std::string_view bytes) {
  if (starts_like_image(bytes)) return Json::Object{{std::string(kNotUtf8Mark), to_base64(bytes)}};
  return arrow::util::ValidateUTF8(bytes) ? Json(bytes) : Json(Json::Object{{std::string(kNotUtf8Mark), true}});
}

Json value_at(const arrow::Array& array, int64_t index) {
  using Type = arrow::Type;
  if (array.IsNull(index)) return {};
  switch (array.type_id()) {
      // clang-format off
    case Type::BOOL: return as<arrow::BooleanArray>(array).Value(index);
    case Type::INT8: return as<arrow::Int8Array>(array).Value(index);
    case Type::INT16: return as<arrow::Int16Array>(array).Value(index);
    case Type::INT32: return as<arrow::Int32Array>(array).Value(index);
    case Type::INT64: return as<arrow::Int64Array>(array).Value(index);
    case Type::UINT8: return as<arrow::UInt8Array>(array).Value(index);
    case Type::UINT16: return as<arrow::UInt16Array>(array).Value(index);
    case Type::UINT32: return as<arrow::UInt32Array>(array).Value(index);
    case Type::FLOAT: return double{as<arrow::FloatArray>(array).Value(index)};
    case Type::DOUBLE: return as<arrow::DoubleArray>(array).Value(index);
    case Type::STRING: return as<arrow::StringArray>(array).GetView(index);
    case Type::LARGE_STRING: return as<arrow::LargeStringArray>(array).GetView(index);
    case Type::STRING_VIEW: return as<arrow::StringViewArray>(array).GetView(index);
    case Type::BINARY: return text_or_mark(as<arrow::BinaryArray>(array).GetView(index));
    case Type::LARGE_BINARY: return text_or_mark(as<arrow::LargeBinaryArray>(array).GetView(index));
    case Type::BINARY_VIEW: return text_or_mark(as<arrow::BinaryViewArray>(array).GetView(index));
    case Type::FIXED_SIZE_BINARY: return text_or_mark(as<arrow::FixedSizeBinaryArray>(array).GetView(index));
    case Type::LIST: return list_at(as<arrow::ListArray>(array), index);
    case Type::LARGE_LIST: return list_at(as<arrow::LargeListArray>(array), index);
    case Type::FIXED_SIZE_LIST: return list_at(as<arrow::FixedSizeListArray>(array), index);
    case Type::STRUCT: return struct_at(as<arrow::StructArray>(array), index);
    case Type::MAP: return map_at(as<arrow::MapArray>(array), index);
    case Type::EXTENSION: return value_at(*as<arrow::ExtensionArray>(array).storage(), index);
    // clang-format on
    case Type::UINT64: {
      const uint64_t value = as<arrow::UInt64Array>(array).Value(index);
      return std::in_range<int64_t>(value) ? Json(value) : Json(static_cast<double>(value));
    }
    case Type::DICTIONARY: {
      const auto& coded = as<arrow::DictionaryArray>(array);
      return value_at(*coded.dictionary(), coded.GetValueIndex(index));
    }
    default:  // Dates, decimals and the like, as they are printed.
      return checked(array.GetScalar(index))->ToString();
  }
}

int64_t write_batch(const arrow::RecordBatch& batch, OutputFile* lines) {
  if (lines == nullptr) return batch.num_rows();
  check(batch.ValidateFull());
  for (int64_t row = 0; row < batch.num_rows(); ++row) {
    Json::Object members;
    for (int column = 0; column < batch.num_columns(); ++column) {
      members.emplace_back(batch.column_name(column), value_at(*batch.column(column), row));
    }
    lines->write(Json(std::move(members)).dump() + '\n');
  }
  return batch.num_rows();
}

int64_t write_batches(arrow::RecordBatchReader& reader, OutputFile* lines) {
  int64_t rows = 0;
  while (const auto batch = checked(reader.Next())) rows += write_batch(*batch, lines);
  return rows;
}

int64_t read_parquet(const std::shared_ptr<arrow::io::BufferReader>& input, OutputFile* lines) {
  parquet::ReaderProperties file_properties;
  file_properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties properties;
  properties.set_batch_size(kRowsAtOnce);
  properties.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.Open(input, file_properties));
  const auto file = checked(builder.properties(properties)->Build());
  if (lines == nullptr) return file->parquet_reader()->metadata()->num_rows();
  return write_batches(*checked(file->GetRecordBatchReader()), lines);
}

int64_t read_rows(std::string_view bytes, OutputFile* lines) {
  const auto input = std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(bytes));
  if (bytes.starts_with("PAR1")) return read_parquet(input, lines);
  if (!bytes.starts_with("ARROW1"))
    return write_batches(*checked(arrow::ipc::RecordBatchStreamReader::Open(input)), lines);
  const auto file = checked(arrow::ipc::RecordBatchFileReader::Open(input));
  int64_t rows = 0;
  for (int i = 0; i < file->num_record_batches(); ++i) rows += write_batch(*checked(file->ReadRecordBatch(i)), lines);
  return rows;
}

}  // namespace
}  // namespace burnish

int64_t burnish_read_columnar(std::string_view bytes, std::string_view name, burnish::OutputFile* lines) {
  arrow::util::InitializeUTF8();
  try {
    return burnish::read_rows(bytes, lines);
  } catch (const burnish::Error&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view reason = error.what();
    burnish::refuse("{}: cannot be read ({}); check that the file is whole", name, reason.substr(0, reason.find('\n')));
  }
}
