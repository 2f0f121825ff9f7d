#include "data/files/compression.h"

#include <algorithm>
#include <memory>
#include <string>

#define ZLIB_CONST
#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

#include "core/error.h"

namespace burnish {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr std::string_view kZstdMagic = "\x28\xb5\x2f\xfd";
constexpr std::string_view kZstdSkippableMagic = "\x50\x2a\x4d\x18";  ///< How pzstd starts a file.
constexpr std::string_view kXzMagic = "\xfd\x37zXZ";
constexpr size_t kPieceBytes = size_t{1} << 18;

// Text shrinks to about a quarter, and padded token ids to a hundredth. A small file must not fill the disk.
constexpr size_t kFreeExpansionBytes = size_t{256} << 20;
constexpr size_t kMostExpansion = 1000;

class Expansion final : public OutputFile {
 public:
  Expansion(std::string_view name, size_t stored_size, const Bytes& source, OutputFile& out)
      : name_(name), stored_size_(stored_size), out_(out), source_(source) {}

  void write(std::string_view bytes) override {
    written_ += bytes.size();
    if (written_ > kFreeExpansionBytes && written_ / kMostExpansion > stored_size_)
      refuse("{}: expands to more than {} times its size; if that is meant, unpack it yourself", name_, kMostExpansion);
    out_.write(bytes);
    source_.advance(bytes.size());
  }
  void sync() override {}

 private:
  std::string_view name_;
  size_t stored_size_;
  OutputFile& out_;
  ReadingPass source_;
  size_t written_ = 0;
};

/// "BZh", a block size, and the mark of a first block. A text can start with the first three.
bool is_bzip2(std::string_view bytes) {
  return bytes.starts_with("BZh") && bytes.size() > 4 && bytes.substr(4).starts_with("1AY&SY");
}

[[noreturn]] void refuse_damaged(std::string_view name, const char* reason) {
  refuse("{}: cannot be decompressed ({}); check that the file is whole", name,
         reason != nullptr ? reason : "it is cut off");
}

void decompress_gzip(std::string_view bytes, std::string_view name, OutputFile& out) {
  constexpr int kGzipWindowBits = MAX_WBITS + 16;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWindowBits) != Z_OK) fail("zlib could not start");
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> ending(&stream, &inflateEnd);
  std::string piece(kPieceBytes, '\0');
  while (true) {
    const size_t offered = std::min(bytes.size(), kPieceBytes);
    stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
    stream.avail_in = static_cast<uInt>(offered);
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = kPieceBytes;
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) refuse_damaged(name, stream.msg);
    bytes.remove_prefix(offered - stream.avail_in);
    out.write({piece.data(), kPieceBytes - stream.avail_out});
    if (status != Z_STREAM_END) continue;
    if (bytes.find_first_not_of('\0') == std::string_view::npos) return;
    inflateReset(&stream);  // Joined files are one file.
  }
}

void decompress_zstd(std::string_view bytes, std::string_view name, OutputFile& out) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), &ZSTD_freeDCtx);
  if (!context) fail("zstd could not start");
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, 31);  // Large corpora are packed with --long=31.
  std::string piece(kPieceBytes, '\0');
  ZSTD_inBuffer input{.src = bytes.data(), .size = bytes.size(), .pos = 0};
  while (true) {
    ZSTD_outBuffer output{.dst = piece.data(), .size = piece.size(), .pos = 0};
    const size_t pending = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(pending) != 0) refuse_damaged(name, ZSTD_getErrorName(pending));
    out.write({piece.data(), output.pos});
    if (input.pos < input.size) continue;
    if (pending == 0) return;
    if (output.pos < output.size) refuse_damaged(name, nullptr);
  }
}

void decompress_xz(std::string_view bytes, std::string_view name, OutputFile& out) {
  constexpr uint64_t kMostMemory = uint64_t{2} << 30;
  lzma_stream stream{};
  if (lzma_stream_decoder(&stream, kMostMemory, LZMA_CONCATENATED) != LZMA_OK) fail("liblzma could not start");
  const std::unique_ptr<lzma_stream, decltype(&lzma_end)> ending(&stream, &lzma_end);
  std::string piece(kPieceBytes, '\0');
  stream.next_in = reinterpret_cast<const uint8_t*>(bytes.data());
  stream.avail_in = bytes.size();
  for (lzma_ret status = LZMA_OK; status != LZMA_STREAM_END;) {
    stream.next_out = reinterpret_cast<uint8_t*>(piece.data());
    stream.avail_out = kPieceBytes;
    status = lzma_code(&stream, LZMA_FINISH);
    if (status != LZMA_OK && status != LZMA_STREAM_END)
      refuse_damaged(name, status == LZMA_BUF_ERROR ? nullptr : "it is damaged");
    out.write({piece.data(), kPieceBytes - stream.avail_out});
  }
}

void decompress_bzip2(std::string_view bytes, std::string_view name, OutputFile& out) {
  std::string piece(kPieceBytes, '\0');
  while (!bytes.empty()) {  // Joined files are one file.
    bz_stream stream{};
    if (BZ2_bzDecompressInit(&stream, 0, 0) != BZ_OK) fail("libbz2 could not start");
    const std::unique_ptr<bz_stream, decltype(&BZ2_bzDecompressEnd)> ending(&stream, &BZ2_bzDecompressEnd);
    for (int status = BZ_OK; status != BZ_STREAM_END;) {
      const size_t offered = std::min(bytes.size(), kPieceBytes);
      stream.next_in = const_cast<char*>(bytes.data());
      stream.avail_in = static_cast<unsigned>(offered);
      stream.next_out = piece.data();
      stream.avail_out = kPieceBytes;
      status = BZ2_bzDecompress(&stream);
      if (status < 0) refuse_damaged(name, "it is damaged");
      if (status == BZ_OK && offered == 0 && stream.avail_out > 0) refuse_damaged(name, nullptr);
      bytes.remove_prefix(offered - stream.avail_in);
      out.write({piece.data(), kPieceBytes - stream.avail_out});
    }
  }
}

/// Null if the bytes are not compressed.
decltype(&decompress) decompressor_for(std::string_view bytes) {
  if (bytes.starts_with(kGzipMagic)) return decompress_gzip;
  if (bytes.starts_with(kZstdMagic) || bytes.starts_with(kZstdSkippableMagic)) return decompress_zstd;
  if (bytes.starts_with(kXzMagic)) return decompress_xz;
  return is_bzip2(bytes) ? decompress_bzip2 : nullptr;
}

}  // namespace

bool is_compressed(std::string_view bytes) { return decompressor_for(bytes) != nullptr; }

void decompress(std::string_view bytes, std::string_view name, OutputFile& out) {
  decompressor_for(bytes)(bytes, name, out);
}

Bytes expand(std::string_view name, size_t stored_size, const Bytes& source, const WriteContent& content) {
  return Bytes::gather([&](OutputFile& out) {
    Expansion bounded(name, stored_size, source, out);
    content(bounded);
  });
}

}  // namespace burnish
