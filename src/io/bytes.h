#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "platform/files.h"
#include "platform/saving.h"

namespace burnish {

/// Read-only bytes that may be more than memory holds, since all but a few MiB are a mapped file. Copies share them.
class Bytes {
 public:
  explicit Bytes(std::string content);
  explicit Bytes(MappedFile file);

  /// The content of a file or a pipe. One that cannot be read is an InputError. A file of up to 8 MiB is copied, so
  /// nothing that happens to it later matters.
  static Bytes of_file(const std::filesystem::path& path);

  /// What `content` writes. Past 8 MiB it goes to a file without a name, in TMPDIR or else /var/tmp or /tmp.
  static Bytes gather(const WriteContent& content);

  std::string_view view() const { return view_; }

  Bytes part(size_t first, size_t count = std::string_view::npos) const;

  /// Hands over all the bytes, a piece at a time, and leaves none of them resident.
  void scan(const std::function<void(std::string_view)>& receive) const;

 private:
  friend class ReadingPass;

  /// They can still be read.
  void drop_pages() const;

  std::shared_ptr<const std::string> held_;
  std::shared_ptr<const MappedFile> mapped_;
  std::string_view view_;
};

/// Replaces a file by one that only its owner can read. It appears whole, but is not synced: for a cache that checks
/// what it reads.
void save_privately(const std::filesystem::path& path, const WriteContent& content);

/// Keeps what has been read of mapped bytes from piling up in resident memory, whose peak a run on the CPU plans with.
class ReadingPass {
 public:
  explicit ReadingPass(Bytes bytes) : bytes_(std::move(bytes)) {}
  ReadingPass(const ReadingPass&) = delete;
  ReadingPass& operator=(const ReadingPass&) = delete;
  ~ReadingPass() { bytes_.drop_pages(); }

  /// About `count` more bytes have been read.
  void advance(size_t count) {
    unreleased_ += count;
    if (unreleased_ < kMostResidentBytes) return;
    bytes_.drop_pages();
    unreleased_ = 0;
  }

 private:
  static constexpr size_t kMostResidentBytes = size_t{8} << 20;

  Bytes bytes_;
  size_t unreleased_ = 0;
};

}  // namespace burnish
