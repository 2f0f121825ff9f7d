#include "data/files/zip_archive.h"

#include <algorithm>

#include <unzip.h>

#include "core/error.h"

namespace burnish {

/// Lets minizip read the archive's bytes as it would a file.
struct ZipArchive::Stream {
  static ZipArchive& of(void* archive) { return *static_cast<ZipArchive*>(archive); }

  static uLong read(void* archive, void* /*stream*/, void* buffer, uLong size) {
    const std::string_view all = of(archive).bytes_.view();
    const size_t count = all.copy(static_cast<char*>(buffer), size, std::min(of(archive).position_, all.size()));
    of(archive).position_ += count;
    return count;
  }

  static long seek(void* archive, void* /*stream*/, ZPOS64_T offset, int origin) {
    ZipArchive& self = of(archive);
    if (origin != ZLIB_FILEFUNC_SEEK_CUR)
      self.position_ = origin == ZLIB_FILEFUNC_SEEK_END ? self.bytes_.view().size() : 0;
    self.position_ += offset;
    return 0;
  }

  static void* open(ZipArchive& archive) {
    const auto succeed = [](void* /*archive*/, void* /*stream*/) { return 0; };
    zlib_filefunc64_def functions{
        .zopen64_file = [](void* self, const void* /*name*/, int /*mode*/) { return self; },
        .zread_file = read,
        .ztell64_file = [](void* self, void* /*stream*/) -> ZPOS64_T { return of(self).position_; },
        .zseek64_file = seek,
        .zclose_file = succeed,
        .zerror_file = succeed,
        .opaque = &archive};
    return unzOpen2_64("", &functions);
  }
};

ZipArchive::ZipArchive(Bytes bytes, std::string name)
    : bytes_(std::move(bytes)), name_(std::move(name)), file_(Stream::open(*this), unzClose) {
  if (!file_) refuse_damaged();
  std::string member(UINT16_MAX, '\0');
  for (int status = unzGoToFirstFile(file_.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(file_.get())) {
    unz_file_info64 info{};
    unz64_file_pos place{};
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(file_.get(), &info, member.data(), member.size(), nullptr, 0, nullptr, 0) != UNZ_OK ||
        unzGetFilePos64(file_.get(), &place) != UNZ_OK) {
      refuse_damaged();
    }
    std::string path = member.substr(0, info.size_filename);
    std::ranges::replace(path, '\\', '/');  // As older tools on Windows write it.
    if (!path.ends_with('/')) places_[path] = {place.pos_in_zip_directory, place.num_of_file};
  }
}

std::vector<std::string> ZipArchive::members() const {
  std::vector<std::string> names;
  names.reserve(places_.size());
  for (const auto& [member, place] : places_) names.push_back(member);
  return names;
}

size_t ZipArchive::extract(const std::string& member, OutputFile& out) {
  if (!has(member)) refuse_damaged();
  const unz64_file_pos place{places_[member].first, places_[member].second};
  unz_file_info64 info{};
  if (unzGoToFilePos64(file_.get(), &place) != UNZ_OK ||
      unzGetCurrentFileInfo64(file_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK) {
    refuse_damaged();
  }
  if ((info.flag & 1) != 0 || (info.compression_method != 0 && info.compression_method != Z_DEFLATED))
    refuse("{}: {} is encrypted, or packed by another method than deflate; unpack it yourself", name_, member);
  if (unzOpenCurrentFile(file_.get()) != UNZ_OK) refuse_damaged();
  std::string piece(size_t{1} << 16, '\0');
  while (const int count = unzReadCurrentFile(file_.get(), piece.data(), static_cast<unsigned>(piece.size()))) {
    if (count < 0) refuse_damaged();
    out.write({piece.data(), static_cast<size_t>(count)});
  }
  if (unzeof(file_.get()) != 1 || unzCloseCurrentFile(file_.get()) != UNZ_OK)
    refuse_damaged();  // Closing checks the CRC.
  return info.uncompressed_size;
}

void ZipArchive::refuse_damaged() const {
  refuse("{}: cannot be unpacked as a ZIP file or a workbook; check that the file is whole", name_);
}

}  // namespace burnish
