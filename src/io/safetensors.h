// The safetensors format: a little-endian 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "platform/file_system.h"
#include "platform/files.h"

namespace burnish {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";

using Shape = std::vector<int64_t>;

/// "[576, 1536]".
std::string describe(const Shape& shape);

/// "is cut off: it holds 636,899,136 of 977,694,720 bytes", for a file of the wrong size.
std::string describe_wrong_size(int64_t actual, int64_t expected);

struct StoredTensor;

/// A scale for each block of so many rows and columns of each of a tensor's matrices, or one for all.
struct BlockScales {
  std::shared_ptr<const StoredTensor> values;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// A tensor in a mapped file.
struct StoredTensor {
  std::string file;            ///< For messages.
  std::string_view type_name;  ///< As the file spells it: "BF16", "I64".
  std::optional<DType> dtype;  ///< Nothing for a type that Burnish does not compute with.
  Shape shape;
  std::span<const std::byte> bytes;  ///< Not aligned. Pass what you have read to drop_mapped_pages.
  BlockScales scales{};  ///< Set by whoever knows that the bytes are codes in FP8, whose `dtype` is then U8.

  bool is_in_fp8() const { return scales.values != nullptr; }
};

/// The tensors of one file, or of all the shards of a checkpoint. Opening checks each header against its file, reads no
/// tensor, and throws an InputError for any fault.
class Safetensors {
 public:
  using Table = std::map<std::string, StoredTensor, std::less<>>;

  static Safetensors open_file(const std::filesystem::path& path);

  /// A model's folder: model.safetensors, or else the shards that model.safetensors.index.json names.
  static Safetensors open_model(const std::filesystem::path& folder);

  const Table& tensors() const { return tensors_; }
  Table& tensors() { return tensors_; }

  /// Null if there is none.
  const StoredTensor* find(std::string_view name) const;

  /// The file or index that was opened, for messages.
  const std::string& source() const { return source_; }

 private:
  void add_file(const std::filesystem::path& path);

  std::string source_;
  std::vector<MappedFile> files_;
  Table tensors_;
};

/// The names of a model's tensors as far as its folder tells: none if it has neither model.safetensors nor an index.
std::vector<std::string> read_tensor_names(const std::filesystem::path& folder);

/// The shards that an index names, sorted, each once. Refuses a name that leads out of the index's folder.
std::vector<std::string> read_shard_names(const std::filesystem::path& index);

struct TensorToWrite {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  /// Writes the row-major values, in as many pieces as it likes. Called once.
  std::function<void(OutputFile&)> write_values;
};

/// Writes the tensors in the order given, with the metadata that transformers and PEFT ask for.
void write_safetensors(OutputFile& file, std::span<const TensorToWrite> tensors);

}  // namespace burnish
