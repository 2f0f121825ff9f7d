#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace burnish {

/// A file open for writing. Destroying it closes it, and only `sync` says that the bytes arrived.
class OutputFile {
 public:
  virtual ~OutputFile() = default;

  /// Appends. Each call reaches the operating system, so gather small pieces first.
  virtual void write(std::string_view bytes) = 0;

  /// Returns once the content would survive a power cut. The file's name needs FileSystem::sync_folder as well.
  virtual void sync() = 0;
};

/// Every operation by which Burnish changes a user's files, so that tests can fail each in turn or cut the power. Each
/// throws an Error that names the path and the system's reason. To save something, use io/saving.h.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  /// Makes an empty file, or empties the one that is there.
  virtual std::unique_ptr<OutputFile> create(const std::filesystem::path& path) = 0;

  /// Makes one folder, unless it is there. Its parent must exist.
  virtual void make_folder(const std::filesystem::path& path) = 0;

  /// Moves a file or folder in one step, replacing a file at `to`.
  virtual void rename(const std::filesystem::path& from, const std::filesystem::path& to) = 0;

  /// Removes a file, or a folder with all it holds, if it is there.
  virtual void remove(const std::filesystem::path& path) = 0;

  /// Returns once the names made, moved and removed in this folder would survive a power cut.
  virtual void sync_folder(const std::filesystem::path& path) = 0;
};

FileSystem& real_file_system();

}  // namespace burnish
