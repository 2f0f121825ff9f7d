#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "io/files.h"
#include "io/saving.h"

namespace burnish {

/// Read-only bytes that may be more than memory holds, since all but a few MiB are a mapped file. Copies share them.
class Bytes {
 public:
  explicit Bytes(std::string content);
  explicit Bytes(MappedFile file);

  /// The content of a file or a pipe. One that cannot be read is an InputError.
  static Bytes of_file(const std::filesystem::path& path);

  /// What `content` writes. Past 8 MiB it goes to a file without a name, in TMPDIR or else /var/tmp or /tmp.
  static Bytes gather(const WriteContent& content);

  std::string_view view() const { return view_; }

  Bytes without_prefix(size_t count) const;

  /// Takes mapped bytes out of the process's resident memory. They can still be read.
  void drop_pages() const;

 private:
  std::shared_ptr<const std::string> held_;
  std::shared_ptr<const MappedFile> mapped_;
  std::string_view view_;
};

}  // namespace burnish
