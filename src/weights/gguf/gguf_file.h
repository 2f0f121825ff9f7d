// GGUF, version 3: typed keys and values, a table of tensors, and then the tensors' bytes. All is little-endian.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/safetensors.h"
#include "weights/gguf/ggml_types.h"

namespace burnish::gguf {

struct Entry {
  std::string name;
  std::optional<Type> type;  ///< Nothing for a matrix, until `choose_types` has seen it.
  Shape shape;               ///< Row-major, as in safetensors.
  /// Writes the rows, in as many pieces as it likes.
  std::function<void(OutputFile&, Type)> write_values;
};

/// A file's content. It holds no tensor's values.
class File {
 public:
  void set_flag(std::string_view key, bool value);
  /// As 32 bits without a sign.
  void set_count(std::string_view key, int64_t value);
  /// As fp32.
  void set_number(std::string_view key, double value);
  void set_text(std::string_view key, std::string_view value);
  void set_list(std::string_view key, std::span<const int32_t> values);
  void set_list(std::string_view key, std::span<const float> values);
  void set_list(std::string_view key, std::span<const std::string> values);
  void set_list(std::string_view key, const std::vector<bool>& values);

  void add(Entry tensor);

  std::span<Entry> tensors() { return tensors_; }
  int64_t bytes() const;

  void write(OutputFile& file) const;

 private:
  enum class Value : uint32_t { Unsigned = 4, Signed = 5, Float = 6, Flag = 7, Text = 8, List = 9 };

  void start(std::string_view key, Value type);
  template <typename T>
  void set_list(std::string_view key, Value type, std::span<const T> values);
  std::string header() const;

  int64_t keys_ = 0;
  std::string metadata_;
  std::vector<Entry> tensors_;
};

}  // namespace burnish::gguf
