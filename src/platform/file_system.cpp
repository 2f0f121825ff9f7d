#include "platform/file_system.h"

#include <cerrno>
#include <system_error>

#include <fcntl.h>

#include "platform/descriptor.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

class RealFile final : public OutputFile {
 public:
  explicit RealFile(const fs::path& path) : path_(path), file_(path, O_WRONLY | O_CREAT | O_TRUNC) {
    if (!file_) fail_to_change(path_, "created", errno);
  }

  void write(std::string_view bytes) override {
    if (!file_.write_all(bytes)) fail_to_change(path_, "written", errno);
  }

  void sync() override {
    if (!file_.sync()) fail_to_change(path_, "written", errno);
  }

 private:
  fs::path path_;
  Descriptor file_;
};

class RealFileSystem final : public FileSystem {
 public:
  std::unique_ptr<OutputFile> create(const fs::path& path) override { return std::make_unique<RealFile>(path); }

  void make_folder(const fs::path& path) override {
    std::error_code error;
    fs::create_directory(path, error);
    if (error) fail_to_change(path, "made a folder", error.value());
  }

  void rename(const fs::path& from, const fs::path& to) override {
    std::error_code error;
    fs::rename(from, to, error);
    if (error) fail_to_change(to, "put in place", error.value());
  }

  void remove(const fs::path& path) override {
    std::error_code error;
    fs::remove_all(path, error);
    if (error) fail_to_change(path, "removed", error.value());
  }

  void sync_folder(const fs::path& path) override {
    const Descriptor folder(path, O_RDONLY | O_DIRECTORY);
    if (!folder || !folder.sync()) fail_to_change(path, "synced", errno);
  }
};

}  // namespace

FileSystem& real_file_system() {
  static RealFileSystem files;
  return files;
}

}  // namespace burnish
