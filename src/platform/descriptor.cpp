#include "platform/descriptor.h"

#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <unistd.h>

#include "core/error.h"

namespace burnish {

Descriptor::Descriptor(const std::filesystem::path& path, int flags)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

bool Descriptor::write_all(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(number_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool Descriptor::sync() const {
  // Pipes, devices and the folders of some network file systems have nothing to sync, and say so with these errors.
  return ::fsync(number_) == 0 || errno == EINVAL || errno == ENOTSUP;
}

void fail_to_change(const std::filesystem::path& path, std::string_view verb, int error) {
  const bool full = error == ENOSPC || error == EDQUOT;
  fail("{}: cannot be {} ({}); {}", path.string(), verb, std::strerror(error),
       full ? "free some space or choose another disk" : "check the path and its permissions");
}

}  // namespace burnish
