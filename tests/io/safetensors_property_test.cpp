#include <string>
#include <vector>

#include "io/memory_file.h"
#include "io/safetensors.h"
#include "support/dice.h"
#include "support/testing.h"

namespace burnish {
namespace {

/// A file of a few tensors, with odd names, and with empty ones and scalars among them.
struct AnyFile {
  explicit AnyFile(Dice& dice) {
    for (size_t left = dice.below(6); left > 0; --left) {
      TensorToWrite& tensor = tensors.emplace_back();
      tensor.name = dice.text(4, {"a", ".", "\"", "\\", "\n", "é", std::string_view("\0", 1)}) + std::to_string(left);
      tensor.dtype = dice.pick(std::vector{DType::F32, DType::BF16, DType::F16, DType::I32, DType::U8});
      int64_t size = size_of(tensor.dtype);
      tensor.shape.resize(dice.below(4));
      for (int64_t& extent : tensor.shape) size *= extent = static_cast<int64_t>(dice.below(5));
      std::string& bytes = values.emplace_back(size, '\0');
      for (char& byte : bytes) byte = static_cast<char>(dice.below(256));
      tensor.write_values = [bytes](OutputFile& output) { output.write(bytes); };
    }
    write_safetensors(file, tensors);
  }

  std::vector<TensorToWrite> tensors;
  std::vector<std::string> values;
  MemoryFile file;
};

TEST(SafetensorsProperty, AnyTensorsReadBack) {
  const TemporaryFolder folder;
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const AnyFile written(dice);
    const Safetensors stored = Safetensors::open_file(folder.write(std::to_string(seed), written.file.content));
    ASSERT_EQ(stored.tensors().size(), written.tensors.size());
    for (size_t index = 0; index < written.tensors.size(); ++index) {
      const StoredTensor& tensor = stored.tensors().at(written.tensors[index].name);
      ASSERT_EQ(tensor.dtype, written.tensors[index].dtype);
      ASSERT_EQ(tensor.shape, written.tensors[index].shape);
      ASSERT_EQ(std::string(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()),
                written.values[index]);
    }
  }
}

TEST(SafetensorsProperty, AFileThatLostOrGainedBytesAnywhereIsRefused) {
  const TemporaryFolder folder;
  for (int seed = 0; seed < 400; ++seed) {
    Dice dice(seed);
    std::string content = AnyFile(dice).file.content;
    const size_t at = dice.below(content.size());
    const size_t size = 1 + dice.below(9);
    content = seed % 2 == 0 ? content.erase(at, size) : content.insert(at, size, ' ');
    const std::string path = folder.write(std::to_string(seed), content);
    ASSERT_TRUE(is_refused([&] { Safetensors::open_file(path); }, {path + ":"})) << seed;
  }
}

}  // namespace
}  // namespace burnish
