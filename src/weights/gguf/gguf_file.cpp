#include "weights/gguf/gguf_file.h"

#include <bit>
#include <numeric>
#include <type_traits>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"

namespace burnish::gguf {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;

template <typename T>
  requires std::is_scalar_v<T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append(std::string& bytes, std::string_view text) {
  append(bytes, uint64_t{text.size()});
  bytes += text;
}

int64_t bytes_of(const Entry& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end() - 1,
                         row_bytes(tensor.type.value(), tensor.shape.back()), std::multiplies());
}

class CountedFile final : public OutputFile {
 public:
  explicit CountedFile(OutputFile& file) : file_(file) {}

  void write(std::string_view bytes) override {
    file_.write(bytes);
    count_ += std::ssize(bytes);
  }
  void sync() override { file_.sync(); }
  int64_t count() const { return count_; }

 private:
  OutputFile& file_;
  int64_t count_ = 0;
};

}  // namespace

void File::start(std::string_view key, Value type) {
  ++keys_;
  append(metadata_, key);
  append(metadata_, type);
}

void File::set_flag(std::string_view key, bool value) {
  start(key, Value::Flag);
  append(metadata_, static_cast<uint8_t>(value));
}

void File::set_count(std::string_view key, int64_t value) {
  start(key, Value::Unsigned);
  append(metadata_, narrow<uint32_t>(value));
}

void File::set_number(std::string_view key, double value) {
  start(key, Value::Float);
  append(metadata_, static_cast<float>(value));
}

void File::set_text(std::string_view key, std::string_view value) {
  start(key, Value::Text);
  append(metadata_, value);
}

template <typename T>
void File::set_list(std::string_view key, Value type, std::span<const T> values) {
  start(key, Value::List);
  append(metadata_, type);
  append(metadata_, uint64_t{values.size()});
  for (const T& value : values) append(metadata_, value);
}

void File::set_list(std::string_view key, std::span<const int32_t> values) { set_list(key, Value::Signed, values); }
void File::set_list(std::string_view key, std::span<const float> values) { set_list(key, Value::Float, values); }
void File::set_list(std::string_view key, std::span<const std::string> values) { set_list(key, Value::Text, values); }

void File::set_list(std::string_view key, const std::vector<bool>& values) {
  const std::vector<uint8_t> bytes(values.begin(), values.end());
  set_list<uint8_t>(key, Value::Flag, bytes);
}

void File::add(Entry tensor) { tensors_.push_back(std::move(tensor)); }

std::string File::header() const {
  std::string bytes = "GGUF";
  append(bytes, kVersion);
  append(bytes, std::ssize(tensors_));
  append(bytes, keys_);
  bytes += metadata_;
  int64_t offset = 0;
  for (const Entry& tensor : tensors_) {
    append(bytes, tensor.name);
    append(bytes, narrow<uint32_t>(tensor.shape.size()));
    for (const int64_t size : Shape(tensor.shape.rbegin(), tensor.shape.rend())) append(bytes, size);
    append(bytes, tensor.type.value());
    append(bytes, offset);
    offset += round_up(bytes_of(tensor), kAlignment);
  }
  bytes.resize(round_up(std::ssize(bytes), kAlignment));
  return bytes;
}

int64_t File::bytes() const {
  int64_t total = std::ssize(header());
  for (const Entry& tensor : tensors_) total += round_up(bytes_of(tensor), kAlignment);
  return total;
}

void File::write(OutputFile& file) const {
  file.write(header());
  for (const Entry& tensor : tensors_) {
    CountedFile counted(file);
    tensor.write_values(counted, tensor.type.value());
    const int64_t size = bytes_of(tensor);
    if (counted.count() != size) fail("tensor `{}` has {} bytes instead of {}", tensor.name, counted.count(), size);
    if (size % kAlignment != 0) file.write(std::string(round_up(size, kAlignment) - size, '\0'));
  }
}

}  // namespace burnish::gguf
