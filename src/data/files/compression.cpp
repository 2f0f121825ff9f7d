#include "data/files/compression.h"

#include <algorithm>
#include <memory>
#include <string>

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include "core/error.h"

namespace burnish {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
constexpr std::string_view kZstdMagic = "\x28\xb5\x2f\xfd";
constexpr std::string_view kZstdSkippableMagic = "\x50\x2a\x4d\x18";  ///< How pzstd starts a file.
constexpr size_t kPieceBytes = size_t{1} << 18;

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

}  // namespace

bool is_compressed(std::string_view bytes) {
  return bytes.starts_with(kGzipMagic) || bytes.starts_with(kZstdMagic) || bytes.starts_with(kZstdSkippableMagic);
}

void decompress(std::string_view bytes, std::string_view name, OutputFile& out) {
  (bytes.starts_with(kGzipMagic) ? decompress_gzip : decompress_zstd)(bytes, name, out);
}

}  // namespace burnish
