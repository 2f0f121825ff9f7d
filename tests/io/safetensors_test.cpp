#include "io/safetensors.h"

#include <sys/stat.h>

#include "core/error.h"
#include "io/json.h"
#include "platform/saving.h"
#include "support/testing.h"

namespace burnish {
namespace {

std::string file_with(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(header).append(data);
}

std::string entry(std::string_view name, std::string_view shape, int64_t begin, int64_t end) {
  return fmt::format(R"("{}":{{"dtype":"U8","shape":{},"data_offsets":[{},{}]}})", name, shape, begin, end);
}

std::string file_of_one(std::string_view name) { return file_with("{" + entry(name, "[1]", 0, 1) + "}", "x"); }

std::string_view text_of(const StoredTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

class SafetensorsTest : public testing::Test {
 protected:
  testing::AssertionResult refuses(std::string_view content, std::initializer_list<std::string_view> parts) const {
    return is_refused([&] { Safetensors::open_file(folder.write("x.safetensors", content)); }, parts);
  }
  testing::AssertionResult refuses_model(std::initializer_list<std::string_view> parts) const {
    return is_refused([&] { Safetensors::open_model(folder.path()); }, parts);
  }

  TemporaryFolder folder;
};

TEST_F(SafetensorsTest, ReadsWhatItWrites) {
  const std::vector<TensorToWrite> tensors = {
      {"matrix", DType::BF16, {2, 3}, [](OutputFile& file) { file.write("abcdefghijkl"); }},
      {"empty", DType::F32, {0, 5}, [](OutputFile&) {}},
      {"scalar", DType::F32, {}, [](OutputFile& file) { file.write("mnop"); }}};
  save_file(folder.path() / kWeightsFile, [&](OutputFile& file) { write_safetensors(file, tensors); });

  const Safetensors stored = Safetensors::open_model(folder.path());
  ASSERT_EQ(stored.tensors().size(), 3);
  const StoredTensor& matrix = *stored.find("matrix");
  EXPECT_EQ(matrix.dtype, DType::BF16);
  EXPECT_EQ(matrix.shape, (Shape{2, 3}));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(matrix.bytes.data()) % 8, 0);
  drop_mapped_pages(matrix.bytes);
  EXPECT_EQ(text_of(matrix), "abcdefghijkl");
  EXPECT_EQ(text_of(*stored.find("scalar")), "mnop");
  EXPECT_EQ(stored.find("other"), nullptr);
}

TEST_F(SafetensorsTest, WillNotWriteTheWrongNumberOfBytes) {
  const std::vector<TensorToWrite> tensors = {{"a", DType::F32, {2}, [](OutputFile& file) { file.write("1234"); }}};
  EXPECT_THROW(save_file(folder.path() / "x", [&](OutputFile& file) { write_safetensors(file, tensors); }), Error);
}

TEST_F(SafetensorsTest, ReportsACutAtAnyByte) {
  const std::string whole = file_with("{" + entry("a", "[139]", 0, 139) + "}", std::string(139, 'x'));
  ASSERT_EQ(whole.size(), 204);
  EXPECT_TRUE(refuses(whole.substr(0, 133), {"x.safetensors: is cut off", "holds 133 of 204 bytes"}));
  for (size_t size = 0; size < whole.size(); ++size) EXPECT_TRUE(refuses(whole.substr(0, size), {"cut off"})) << size;
  EXPECT_TRUE(refuses(whole + "x", {"too long", "204", "205"}));
}

TEST_F(SafetensorsTest, RefusesFaultyHeaders) {
  const std::string first = "{" + entry("a", "[2]", 0, 2) + ",";
  EXPECT_TRUE(refuses(file_with(first + entry("b", "[2]", 1, 3) + "}", "123"), {"`b` overlaps"}));
  EXPECT_TRUE(refuses(file_with(first + entry("b", "[1]", 3, 4) + "}", "1234"), {"belong to no tensor"}));
  EXPECT_TRUE(refuses(file_with(first + entry("a", "[1]", 2, 3) + "}", "123"), {"`a` is also in"}));
  EXPECT_TRUE(refuses(file_with(first + entry("b", "[3]", 2, 4) + "}", "1234"), {"has 2 bytes", "[3] takes 3"}));
  EXPECT_TRUE(refuses(file_with(first + entry("b", "[0]", 2, 1) + "}", "12"), {"b.data_offsets"}));
  EXPECT_TRUE(refuses(file_with(first + entry("b", "[-1,-1]", 2, 3) + "}", "123"), {"b.shape"}));
  EXPECT_TRUE(refuses(file_with(first + entry("b", "[4294967296,4294967296]", 2, 2) + "}", "12"), {"too large"}));
  EXPECT_TRUE(refuses(file_with(R"({"a":{"dtype":"Q4"}})", ""), {"a.dtype", "Q4"}));
  EXPECT_TRUE(refuses(std::string(8, '\xff') + "{}", {"does not begin with a safetensors header"}));
}

TEST_F(SafetensorsTest, ALongNameIsNotCopiedForEachNumberOfALongShape) {
  const std::string header = "{" + entry(std::string(100'000, 'n'), Json(Json::Array(65, 1)).dump(), 0, 1) + "}";
  EXPECT_TRUE(refuses(file_with(header, "x"), {"`" + std::string(300, 'n') + "` holds more than 64 numbers"}));
}

TEST_F(SafetensorsTest, NamesOtherKindsOfFile) {
  EXPECT_TRUE(refuses("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", {"git lfs pull"}));
  EXPECT_TRUE(refuses("PK\x03\x04 and an archive", {"PyTorch"}));
  EXPECT_TRUE(refuses("<!DOCTYPE html><html>", {"does not begin with a safetensors header"}));
  folder.write("pytorch_model.bin", "");
  EXPECT_TRUE(refuses_model({"does not read pytorch_model.bin"}));
  ASSERT_EQ(::mkfifo((folder.path() / kWeightsFile).c_str(), 0600), 0);
  EXPECT_TRUE(refuses_model({"not a regular file"}));
}

TEST_F(SafetensorsTest, ReadsShardsThroughLinks) {
  folder.write("snapshot" / std::filesystem::path(kWeightsIndexFile), R"({"weight_map":{"a":"1","b":"2"}})");
  folder.write("snapshot/1", file_of_one("a"));
  folder.write("blob", file_of_one("b"));
  std::filesystem::create_symlink("../blob", folder.path() / "snapshot/2");
  EXPECT_EQ(Safetensors::open_model(folder.path() / "snapshot").tensors().size(), 2);
}

TEST_F(SafetensorsTest, RefusesAFaultyIndex) {
  folder.write("1", file_of_one("a"));
  for (const std::string& shard : {std::string("../1"), std::string("x/../../1"), (folder.path() / "1").string()}) {
    folder.write(kWeightsIndexFile, R"({"weight_map":{"a":")" + shard + "\"}}");
    EXPECT_TRUE(refuses_model({"not inside the model's folder"}));
  }
  folder.write(kWeightsIndexFile, R"({"weight_map":{"a":"1","b":"1"}})");
  EXPECT_TRUE(refuses_model({"lists `b` in 1"}));
  folder.write(kWeightsIndexFile, R"({"weight_map":{"a":"1","b":"2"}})");
  EXPECT_TRUE(refuses_model({"/2: cannot be read"}));
}

}  // namespace
}  // namespace burnish
