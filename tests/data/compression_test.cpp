#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "data/data_fixture.h"

namespace burnish {
namespace {

using Compression = DataTest;

std::string gzip(std::string_view text) {
  std::string packed(text.size() + 100, '\0');
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(text.data()), .avail_in = static_cast<uInt>(text.size())};
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  deflateEnd(&stream);
  return packed.substr(0, stream.total_out);
}

std::string zstd(std::string_view text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  return packed.substr(0, ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
}

TEST_F(Compression, ReadsWholeAndJoinedFilesAndRefusesCutOnes) {
  const std::string start = "text\na\n" + std::string(600'000, '\n');
  for (const auto pack : {gzip, zstd}) {
    const std::string joined = pack(start) + pack("b\n");
    for (const char* name : {"rows.csv.gz", "rows.csv.zst", "rows.csv"}) {
      const LoadedData data = load(joined, CompletionFormat{}, name);
      EXPECT_EQ(show(data), (std::vector<std::string>{"«<bos>a<eos>»", "«<bos>b<eos>»"}));
      EXPECT_EQ(data.samples.origin(1).line, 600'003);
    }
    for (const size_t size : {size_t{20}, joined.size() - 1}) {
      EXPECT_TRUE(refuses(joined.substr(0, size), CompletionFormat{}, {"rows.jsonl", "cut off"}));
    }
    EXPECT_TRUE(refuses(joined + "junk and more", CompletionFormat{}, {"rows.jsonl", "cannot be decompressed"}));
  }
}

TEST_F(Compression, ASmallFileCannotFillTheDisk) {
  const std::string frame = zstd(std::string(1 << 20, '\n'));
  std::string bomb;
  for (int mebibytes = 0; mebibytes < 1000; ++mebibytes) bomb += frame;
  EXPECT_TRUE(refuses(bomb, CompletionFormat{}, {"rows.jsonl", "more than 1000 times"}));
}

}  // namespace
}  // namespace burnish
