#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace burnish {

class Descriptor;

/// A regular file, mapped read-only. A file that cannot be opened is an InputError.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  /// A file that is open already. `path` is for messages.
  MappedFile(const Descriptor& file, const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }
  std::string_view text() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

/// Takes part of a MappedFile, and of nothing else, out of the process's resident memory. It can still be read.
void drop_mapped_pages(std::span<const std::byte> bytes);

/// Follows links. Unlike std::filesystem::exists it never throws: what cannot be reached is not there.
bool path_exists(const std::filesystem::path& path);

/// Whether joining `name` to a folder gives a path inside that folder.
bool stays_inside_folder(std::string_view name);

/// Hands over all the bytes of a file or pipe. One that cannot be read is an InputError.
void read_in_pieces(const std::filesystem::path& path, const std::function<void(std::string_view)>& receive);

/// The most that is read into memory as one file. The largest tokenizers have about 40 MB.
inline constexpr size_t kMaxWholeFileBytes = size_t{256} << 20;

/// As read_in_pieces, but all at once. Refuses more than kMaxWholeFileBytes.
std::string read_file(const std::filesystem::path& path);

}  // namespace burnish
