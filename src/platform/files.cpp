#include "platform/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "platform/cut_files.h"
#include "platform/descriptor.h"

namespace burnish {
namespace {

[[noreturn]] void refuse_to_read(const std::filesystem::path& path) {
  refuse("{}: cannot be read ({}); check the path and its permissions", path.string(), std::strerror(errno));
}

Descriptor open_to_read(const std::filesystem::path& path, int flags = 0) {
  Descriptor file(path, O_RDONLY | flags);
  if (!file) refuse_to_read(path);
  return file;
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
MappedFile::MappedFile(const std::filesystem::path& path) : MappedFile(open_to_read(path, O_NONBLOCK), path) {}

MappedFile::MappedFile(const Descriptor& file, const std::filesystem::path& path) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) refuse_to_read(path);
  if (!S_ISREG(status.st_mode)) refuse("{}: is not a regular file; give the path of a file", path.string());
  if (status.st_size == 0) return;
  void* data = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) refuse_to_read(path);
  data_ = data;
  size_ = status.st_size;
  watch_mapping(bytes(), path);
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

MappedFile::~MappedFile() {
  if (data_ == nullptr) return;
  forget_mapping(bytes());
  ::munmap(data_, size_);
}

void drop_mapped_pages(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<std::byte*>(bytes.data() - into_page), into_page + bytes.size(), MADV_DONTNEED);
}

bool path_exists(const std::filesystem::path& path) { return ::access(path.c_str(), F_OK) == 0; }

bool stays_inside_folder(std::string_view name) {
  const std::filesystem::path path(name);
  return !name.empty() && name.find('\0') == std::string_view::npos && path.is_relative() &&
         std::ranges::none_of(path, [](const auto& part) { return part.empty() || part == "." || part == ".."; });
}

void read_in_pieces(const std::filesystem::path& path, const std::function<void(std::string_view)>& receive) {
  const Descriptor file = open_to_read(path);
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = ::read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) refuse_to_read(path);
    if (count > 0) receive({buffer.data(), static_cast<size_t>(count)});
  }
}

std::string read_file(const std::filesystem::path& path) {
  std::string content;
  read_in_pieces(path, [&](std::string_view piece) {
    if (content.size() + piece.size() > kMaxWholeFileBytes) {
      refuse("{}: is larger than {} MiB; is it the right file?", path.string(), kMaxWholeFileBytes >> 20);
    }
    content += piece;
  });
  return content;
}

}  // namespace burnish
