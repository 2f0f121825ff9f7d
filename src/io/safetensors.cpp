#include "io/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "io/json_field.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "Values are used as the file stores them.");

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kMaxBytes = int64_t{1} << 56;    // Far beyond any disk, and sums of such sizes cannot overflow.
constexpr std::string_view kGetAgain = "download or copy it again";

struct StoredType {
  std::string_view name;
  int64_t size;
  std::optional<DType> dtype;
};

constexpr auto kTypes = std::to_array<StoredType>({
    {"F32", 4, DType::F32},
    {"BF16", 2, DType::BF16},
    {"F16", 2, DType::F16},
    {"I32", 4, DType::I32},
    {"U8", 1, DType::U8},
    {"BOOL", 1},
    {"I8", 1},
    {"F8_E4M3", 1},
    {"F8_E5M2", 1},
    {"F8_E8M0", 1},
    {"I16", 2},
    {"U16", 2},
    {"U32", 4},
    {"F64", 8},
    {"I64", 8},
    {"U64", 8},
});

/// A header's entry. Offsets count from the end of the header.
struct Entry {
  std::string_view name;
  int64_t begin = 0;
  int64_t end = 0;
  StoredTensor tensor;
};

/// Names the other things that turn up under a .safetensors name.
void refuse_other_formats(std::string_view content, const std::string& file) {
  if (content.starts_with("version https://git-lfs")) {
    refuse("{}: is a Git LFS pointer, not the weights; run `git lfs pull` in its repository", file);
  }
  if (content.size() > kLengthBytes && content[kLengthBytes] == '{') return;
  if (content.starts_with("PK\x03\x04")) refuse("{}: is a PyTorch archive; save it again as safetensors", file);
  if (content.starts_with("GGUF")) refuse("{}: is a GGUF file; use the model's safetensors release", file);
}

std::string_view header_of(std::string_view content, const std::string& file) {
  refuse_other_formats(content, file);
  if (content.size() <= kLengthBytes) {
    refuse("{}: is cut off: it has {} bytes, too few for a header; {}", file, content.size(), kGetAgain);
  }
  uint64_t length = 0;
  std::memcpy(&length, content.data(), kLengthBytes);
  if (length > kMaxHeaderBytes || content[kLengthBytes] != '{') {
    refuse("{}: does not begin with a safetensors header; {}", file, kGetAgain);
  }
  if (length > content.size() - kLengthBytes) {
    refuse("{}: is cut off: it has {} bytes, and its header alone should have {}; {}", file, content.size(),
           kLengthBytes + length, kGetAgain);
  }
  return content.substr(kLengthBytes, length);
}

/// A list of offsets or extents. Its length is checked first, since a field is far larger than its text.
std::vector<JsonField> short_list(const JsonField& field) {
  constexpr size_t kMaxRank = 64;
  if (field.is<Json::Array>() && field.json().get_if<Json::Array>()->size() > kMaxRank) {
    field.reject(fmt::format("holds more than {} numbers; {}", kMaxRank, kGetAgain));
  }
  return field.items();
}

Entry read_entry(std::string_view name, const JsonField& field, const std::string& file) {
  const auto* type = std::ranges::find(kTypes, field["dtype"].string(), &StoredType::name);
  if (type == kTypes.end()) {
    field["dtype"].reject(fmt::format("is {}, which Burnish cannot read; use weights in fp32, fp16 or bf16",
                                      field["dtype"].json().dump()));
  }
  const std::vector<JsonField> offsets = short_list(field["data_offsets"]);
  if (offsets.size() != 2) field["data_offsets"].reject(fmt::format("must hold two numbers; {}", kGetAgain));
  Entry entry{.name = name, .tensor = {.file = file, .type_name = type->name, .dtype = type->dtype}};
  entry.begin = offsets[0].integer_in(0, kMaxBytes);
  entry.end = offsets[1].integer_in(entry.begin, kMaxBytes);

  int64_t bytes = type->size;
  for (const JsonField& item : short_list(field["shape"])) {
    const int64_t extent = item.integer_in(0, kMaxBytes);
    if (extent > 0 && bytes > kMaxBytes / extent) field["shape"].reject(fmt::format("is too large; {}", kGetAgain));
    bytes *= extent;
    entry.tensor.shape.push_back(extent);
  }
  if (bytes != entry.end - entry.begin) {
    field.reject(fmt::format("has {} bytes, but {} {} takes {}; {}", entry.end - entry.begin, type->name,
                             describe(entry.tensor.shape), bytes, kGetAgain));
  }
  return entry;
}

/// The format demands that the tensors fill the rest of the file exactly.
void check_layout(std::vector<Entry>& entries, int64_t data_start, int64_t file_size, const std::string& file) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t filled = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != filled) {
      refuse("{}: tensor `{}` {}; {}", file, entry.name,
             entry.begin < filled ? "overlaps another" : "comes after bytes that belong to no tensor", kGetAgain);
    }
    filled = entry.end;
  }
  if (const int64_t expected = data_start + filled; expected != file_size) {
    refuse("{}: {}; {}", file, describe_wrong_size(file_size, expected), kGetAgain);
  }
}

/// Tensor name to shard name.
std::vector<std::pair<std::string, std::string>> read_weight_map(const fs::path& index) {
  const Json document = parse_json(MappedFile(index).text(), index.string());
  std::vector<std::pair<std::string, std::string>> map;
  for (const auto& [name, shard] : JsonField(document, index.string())["weight_map"].members()) {
    if (!stays_inside_folder(shard.string())) {
      shard.reject(fmt::format("is {}, which is not inside the model's folder; correct it", shard.json().dump()));
    }
    map.emplace_back(name, shard.string());
  }
  return map;
}

/// Counts what passes through.
class CountingFile final : public OutputFile {
 public:
  explicit CountingFile(OutputFile& file) : file_(file) {}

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

int64_t bytes_of(const TensorToWrite& tensor) {
  int64_t bytes = size_of(tensor.dtype);
  for (const int64_t extent : tensor.shape) bytes *= extent;
  return bytes;
}

std::string with_commas(int64_t count) {
  return count < 1000 ? std::to_string(count) : fmt::format("{},{:03}", with_commas(count / 1000), count % 1000);
}

}  // namespace

std::string describe_wrong_size(int64_t actual, int64_t expected) {
  if (actual < expected)
    return fmt::format("is cut off: it holds {} of {} bytes", with_commas(actual), with_commas(expected));
  return fmt::format("is too long: it holds {} bytes instead of {}", with_commas(actual), with_commas(expected));
}

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return fmt::format("[{}]", text);
}

Safetensors Safetensors::open_file(const fs::path& path) {
  Safetensors result;
  result.source_ = path.string();
  result.add_file(path);
  return result;
}

Safetensors Safetensors::open_model(const fs::path& folder) {
  if (path_exists(folder / kWeightsFile)) return open_file(folder / kWeightsFile);
  const fs::path index = folder / kWeightsIndexFile;
  if (!path_exists(index)) {
    const bool pickled =
        path_exists(folder / "pytorch_model.bin") || path_exists(folder / "pytorch_model.bin.index.json");
    refuse("{}: has neither {} nor {}; {}", folder.string(), kWeightsFile, kWeightsIndexFile,
           pickled ? "Burnish does not read pytorch_model.bin, so save the model again as safetensors"
                   : "download the model's weights");
  }
  Safetensors result;
  result.source_ = index.string();
  for (const std::string& shard : read_shard_names(index)) result.add_file(folder / shard);
  for (const auto& [name, shard] : read_weight_map(index)) {
    if (result.find(name) == nullptr) {
      refuse("{}: lists `{}` in {}, which does not hold it; download the model again", result.source_, name, shard);
    }
  }
  return result;
}

const StoredTensor* Safetensors::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

void Safetensors::add_file(const fs::path& path) {
  const std::string file = path.string();
  const MappedFile& mapped = files_.emplace_back(path);
  const std::string_view text = header_of(mapped.text(), file);
  const Json header = parse_json(text, file);

  std::vector<Entry> entries;
  for (const auto& [name, field] : JsonField(header, file).members()) {
    if (name != "__metadata__") entries.push_back(read_entry(name, field, file));
  }
  const auto data_start = narrow<int64_t>(kLengthBytes + text.size());
  check_layout(entries, data_start, std::ssize(mapped.bytes()), file);

  for (Entry& entry : entries) {
    entry.tensor.bytes = mapped.bytes().subspan(data_start + entry.begin, entry.end - entry.begin);
    const auto [place, added] = tensors_.emplace(entry.name, std::move(entry.tensor));
    if (!added) refuse("{}: tensor `{}` is also in {}; {}", file, entry.name, place->second.file, kGetAgain);
  }
}

std::vector<std::string> read_tensor_names(const fs::path& folder) {
  std::vector<std::string> names;
  if (path_exists(folder / kWeightsFile)) {
    const Safetensors file = Safetensors::open_file(folder / kWeightsFile);
    for (const auto& [name, tensor] : file.tensors()) names.push_back(name);
  } else if (path_exists(folder / kWeightsIndexFile)) {
    for (auto& [name, shard] : read_weight_map(folder / kWeightsIndexFile)) names.push_back(std::move(name));
  }
  return names;
}

std::vector<std::string> read_shard_names(const fs::path& index) {
  std::set<std::string> names;
  for (const auto& [name, shard] : read_weight_map(index)) names.insert(shard);
  return {names.begin(), names.end()};
}

void write_safetensors(OutputFile& file, std::span<const TensorToWrite> tensors) {
  Json::Object entries{{"__metadata__", Json::Object{{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorToWrite& tensor : tensors) {
    const int64_t begin = std::exchange(offset, offset + bytes_of(tensor));
    entries.emplace_back(tensor.name,
                         Json::Object{{"dtype", std::ranges::find(kTypes, tensor.dtype, &StoredType::dtype)->name},
                                      {"shape", Json::Array(tensor.shape.begin(), tensor.shape.end())},
                                      {"data_offsets", Json::Array{begin, offset}}});
  }
  std::string header = Json(std::move(entries)).dump();
  header.resize(round_up(header.size(), kLengthBytes), ' ');  // Aligns the values.
  const uint64_t length = header.size();
  file.write(std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + header);

  for (const TensorToWrite& tensor : tensors) {
    CountingFile counted(file);
    tensor.write_values(counted);
    if (counted.count() != bytes_of(tensor)) {
      fail("tensor `{}` should have {} bytes, but {} were written", tensor.name, bytes_of(tensor), counted.count());
    }
  }
}

}  // namespace burnish
