// Writes that are atomic and durable: after an error, a kill or a power cut at any point, what was there before is
// whole, or what was being saved is.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "platform/file_system.h"

namespace burnish {

/// The names that a single file has while it is written.
inline constexpr std::string_view kDrafts = ".saving-????????";

/// Produces a file's content piece by piece.
using WriteContent = std::function<void(OutputFile&)>;

/// Whether anything has this name, if only a link that leads nowhere.
bool is_taken(const std::filesystem::path& path);

/// Makes a folder and any missing parents.
void make_folders(const std::filesystem::path& folder, FileSystem& files = real_file_system());

/// The file that a link leads to, or else the path itself. /dev/stdout and its like lead to a stream, not to its file.
std::filesystem::path file_behind(const std::filesystem::path& path);

/// Replaces the file behind a path, making its folders if need be. A pipe, device or stream is written in place.
void save_file(const std::filesystem::path& given, const WriteContent& content, FileSystem& files = real_file_system());
void save_file(const std::filesystem::path& path, std::string_view content, FileSystem& files = real_file_system());

/// Throws what save_file would if it could not start, so that long work need not hold a draft, which a kill leaves
/// behind. It makes the folders, but no file stays. A pipe, device or stream is not tried.
void check_can_save(const std::filesystem::path& given, FileSystem& files = real_file_system());

struct FileDigest {
  std::string name;
  int64_t size = 0;
  std::string hash;  ///< See io/hash.h.
};

/// Replaces several files of one folder together, and leaves the folder's other files alone.
///
/// The files gather in `.saving/`, and renaming that to `.saved/` is the commit. Nothing waits for the disk before
/// that, so another thread may do the waiting. Then the old files go or move aside, and only then
/// do the new ones move in, so that no program can see an old file beside a new one. A save that was interrupted after
/// its commit is completed by the next FileSet or prepare_output_folder, and `saved_file` sees it meanwhile.
class FileSet {
 public:
  /// Makes the folder if need be.
  explicit FileSet(std::filesystem::path folder, FileSystem& files = real_file_system());
  FileSet(const FileSet&) = delete;
  FileSet& operator=(const FileSet&) = delete;
  /// Discards the new files unless they were committed.
  ~FileSet();

  /// `name` is a plain file name.
  void add(std::string_view name, const WriteContent& content);
  void add(std::string_view name, std::string_view content);

  /// The folder's file `name` goes with the old files, unless the set has a new one.
  void drop(std::string_view name);

  /// The folder's file or subfolder `name` is not removed or replaced, but moves into the subfolder `aside`.
  void move_aside(std::string_view name, std::string_view aside);
  bool moves_aside(const std::string& name) const { return moves_.contains(name); }

  const std::filesystem::path& folder() const { return folder_; }

  /// Of the files added so far, as they were given.
  std::span<const FileDigest> digests() const { return digests_; }

  void commit();

  /// Instead of `commit`: the files appear together as the folder's new subfolder `name`.
  void commit_as(std::string_view name);

 private:
  void sync_files();

  std::filesystem::path folder_;
  FileSystem& files_;
  std::vector<FileDigest> digests_;
  std::vector<std::unique_ptr<OutputFile>> unsynced_;
  std::vector<std::string> dropped_;
  std::map<std::string, std::string> moves_;
};

/// Where the file `name` of the last FileSet committed to `folder` is: normally just folder / name.
std::filesystem::path saved_file(const std::filesystem::path& folder, std::string_view name);

/// Removes a folder, if it is there, so that it is never seen half empty.
void discard_folder(const std::filesystem::path& folder, FileSystem& files = real_file_system());

/// The names of a folder's entries, sorted.
std::vector<std::filesystem::path> names_in_folder(const std::filesystem::path& folder);

/// Makes the folder, clears away what a killed process left half written there, and proves that a save works. Throws an
/// InputError if not.
void prepare_output_folder(const std::filesystem::path& folder, FileSystem& files = real_file_system());

}  // namespace burnish
