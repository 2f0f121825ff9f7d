#include "io/files.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"

namespace burnish {
namespace {

[[noreturn]] void refuse_to_read(const std::filesystem::path& path) {
  refuse("{}: cannot be read ({}); check the path and its permissions", path.string(), std::strerror(errno));
}

class OpenFile {
 public:
  explicit OpenFile(const std::filesystem::path& path) : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) refuse_to_read(path);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { ::close(descriptor_); }

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const OpenFile file(path);
  struct stat status{};
  if (::fstat(file.descriptor(), &status) != 0) refuse_to_read(path);
  if (!S_ISREG(status.st_mode)) refuse("{}: is not a regular file; give the path of a file", path.string());
  if (status.st_size == 0) return;
  void* data = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data == MAP_FAILED) refuse_to_read(path);
  data_ = data;
  size_ = status.st_size;
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

std::string read_file(const std::filesystem::path& path) {
  const OpenFile file(path);
  std::string content;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = ::read(file.descriptor(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) refuse_to_read(path);
    if (count > 0) content.append(buffer.data(), count);
  }
  return content;
}

}  // namespace burnish
