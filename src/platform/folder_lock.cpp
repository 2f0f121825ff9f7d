#include "platform/folder_lock.h"

#include <cerrno>
#include <cstring>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"
#include "platform/descriptor.h"
#include "platform/files.h"
#include "platform/saving.h"

namespace burnish {
namespace {

constexpr std::string_view kLockFile = ".lock";

std::unique_ptr<Descriptor> open_lock_file(const std::filesystem::path& folder) {
  try {
    make_folders(folder);
    auto file = std::make_unique<Descriptor>(folder / kLockFile, O_RDWR | O_CREAT);
    if (!*file) fail_to_change(folder / kLockFile, "created", errno);
    return file;
  } catch (const Error& error) {
    refuse("{}: cannot be the output folder, because {}", folder.string(), error.what());
  }
}

}  // namespace

FolderLock::FolderLock(std::filesystem::path folder, const Notify& notify)
    : folder_(std::move(folder)), made_folder_(!path_exists(folder_)), file_(open_lock_file(folder_)) {
  const int error = ::flock(file_->get(), LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  if (error == EWOULDBLOCK || !is_held()) {  // An owner removes the file before it lets go.
    refuse("{}: is locked, because another run is writing it; wait for that run, or change `output_dir`",
           folder_.string());
  }
  if (error != 0) {
    notify(fmt::format("{} cannot be locked ({}), so see to it that no other run writes there", folder_.string(),
                       std::strerror(error)));
  }
}

bool FolderLock::is_held() const {
  struct stat locked{};
  struct stat named{};
  return ::fstat(file_->get(), &locked) == 0 && ::stat((folder_ / kLockFile).c_str(), &named) == 0 &&
         locked.st_dev == named.st_dev && locked.st_ino == named.st_ino;
}

FolderLock::~FolderLock() {
  if (!is_held()) return;
  ::unlink((folder_ / kLockFile).c_str());
  if (made_folder_) ::rmdir(folder_.c_str());
}

}  // namespace burnish
