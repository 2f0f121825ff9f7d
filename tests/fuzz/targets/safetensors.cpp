#include "io/safetensors.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "fuzz/input_folder.h"
#include "fuzz/targets.h"
#include "io/memory_file.h"

namespace burnish {
namespace {

/// A mutation seldom gets the length of a header right, so it is supplied.
std::string file_of(std::string_view input) {
  if (input.find(kPartSeparator) == std::string_view::npos) return std::string(input);
  const auto [header, data] = parts_of(input);
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(data);
}

std::string_view text_of(const StoredTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

/// The sanitizer does not see the end of a mapping, so the bounds are checked here.
void check_layout(const Safetensors& stored, std::string_view file) {
  std::map<const std::byte*, std::string_view> by_address;
  for (const auto& [name, tensor] : stored.tensors()) {
    if (!tensor.bytes.empty()) require(by_address.emplace(tensor.bytes.data(), text_of(tensor)).second, "no overlap");
    if (!tensor.dtype) continue;
    int64_t bytes = size_of(*tensor.dtype);
    for (const int64_t extent : tensor.shape) bytes *= extent;
    require(bytes == std::ssize(tensor.bytes), "a tensor has the bytes of its shape");
  }
  std::string joined;
  for (const auto& [address, bytes] : by_address) joined += bytes;
  uint64_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), sizeof length);
  require(joined == file.substr(sizeof length + length), "the tensors are exactly the rest of the file");
}

void check_copy(const Safetensors& stored) {
  std::vector<TensorToWrite> tensors;
  for (const auto& [name, tensor] : stored.tensors()) {
    if (!tensor.dtype) continue;
    tensors.push_back(
        {name, *tensor.dtype, tensor.shape, [bytes = text_of(tensor)](OutputFile& file) { file.write(bytes); }});
  }
  MemoryFile file;
  write_safetensors(file, tensors);
  const Safetensors copy = Safetensors::open_file(write_input("copy", file.content));
  require(copy.tensors().size() == tensors.size(), "a copy has each tensor");
  for (const auto& [name, tensor] : copy.tensors()) {
    const StoredTensor* original = stored.find(name);
    require(original != nullptr && tensor.dtype == original->dtype && tensor.shape == original->shape &&
                text_of(tensor) == text_of(*original),
            "a tensor reads back as it was written");
  }
}

bool try_index(std::string_view index) {
  const std::filesystem::path path = write_input("index.json", index);
  return is_accepted(path.string(), [&] {
    for (const std::string& shard : read_shard_names(path)) {
      require((input_folder().path() / shard)
                  .lexically_normal()
                  .string()
                  .starts_with((input_folder().path() / "").string()),
              "a shard lies in the folder of its index");
    }
  });
}

}  // namespace

bool fuzz_safetensors(std::string_view input) {
  if (input.find("weight_map") != std::string_view::npos) return try_index(input);
  const std::string file = file_of(input);
  const std::filesystem::path path = write_input("input", file);
  std::optional<Safetensors> stored;
  if (!is_accepted(path.string(), [&] { stored = Safetensors::open_file(path); })) return false;
  check_layout(*stored, file);
  check_copy(*stored);
  return true;
}

}  // namespace burnish
