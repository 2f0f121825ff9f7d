#include "io/hub/cache.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <system_error>
#include <thread>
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

namespace fs = std::filesystem;

std::string folder_name(std::string_view repo, RepoKind kind) {
  std::string name = kind == RepoKind::Model ? "models--" : "datasets--";
  for (const char letter : repo) name += letter == '/' ? std::string("--") : std::string(1, letter);
  return name;
}

/// -1 if there is no such file.
int64_t size_of_file(const fs::path& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? status.st_size : -1;
}

/// Waits for the lock, calling `on_wait` ten times a second. The kernel frees it when its holder closes it or dies.
Descriptor take_lock(const fs::path& path, const std::function<void()>& on_wait) {
  make_folders(path.parent_path());
  while (true) {
    Descriptor lock(path, O_RDWR | O_CREAT);
    if (!lock) fail_to_change(path, "locked", errno);
    if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
      struct stat status{};
      if (::fstat(lock.get(), &status) != 0 || status.st_nlink > 0) return lock;  // Python may delete it on release.
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return lock;  // This file system has no locks. Two writers then put the same bytes at the same offsets.
    }
    on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void check_space(const fs::path& folder, std::string_view name, int64_t needed) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  if (unknown || space.capacity == 0 || std::cmp_greater_equal(space.available, needed)) return;
  fail("{}: has {} MiB free, but {} needs {} MiB; free some space, or set HF_HOME to a folder on another disk",
       folder.string(), space.available >> 20, name, needed >> 20);
}

void link_to_blob(const fs::path& pointer, const fs::path& blob) {
  make_folders(pointer.parent_path());
  if (path_exists(pointer)) return;
  std::error_code error;
  fs::remove(pointer, error);  // A link whose blob was deleted.
  fs::create_symlink(blob.lexically_relative(pointer.parent_path()), pointer, error);
  if (error && !path_exists(pointer)) real_file_system().rename(blob, pointer);  // This file system has no links.
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.' || letter == '/';
  };
  // Two dashes would be taken for the slash in the cache's folder names.
  return stays_inside_folder(name) && name.size() <= 193 && std::ranges::all_of(name, is_allowed) &&
         std::ranges::count(name, '/') <= 1 && name.find("--") == std::string_view::npos && !name.starts_with('.');
}

void try_or_use_cache(bool is_cached, const HubSettings& settings, const std::function<void()>& update) {
  try {
    update();
  } catch (const Error& error) {
    if (!is_cached) throw;
    if (settings.notify) settings.notify(fmt::format("{}; using the cached copy", error.diagnostic().cause()));
  }
}

HubCache::HubCache(std::string_view repo, const HubSettings& settings, RepoKind kind)
    : settings_(settings), root_(settings.cache / folder_name(repo, kind)) {}

std::optional<std::string> HubCache::commit_of(std::string_view revision) const {
  if (is_commit(revision)) return std::string(revision);
  const fs::path ref = root_ / "refs" / revision;
  std::error_code ignored;
  const std::string commit = fs::is_regular_file(ref, ignored) ? read_file(ref).substr(0, 40) : "";
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::remember(std::string_view revision, std::string_view commit) const {
  if (commit_of(revision) != commit) save_file(root_ / "refs" / revision, commit);
}

bool HubCache::fetch(HubServer& server, std::string_view commit, std::string_view name) const {
  const fs::path pointer = snapshot(commit) / name;
  const fs::path absence = root_ / ".no_exist" / commit / name;
  if (path_exists(pointer)) return true;
  if (path_exists(absence)) return false;

  RemoteFile file = server.describe(commit, name, settings_.attempts);
  if (!file.found) {
    if (file.commit == commit) save_file(absence, "");
    return false;
  }
  file.commit = commit;
  const fs::path blob = root_ / "blobs" / file.etag;
  bool announced = false;
  const Descriptor lock = take_lock(settings_.cache / ".locks" / root_.filename() / (file.etag + ".lock"), [&] {
    if (!std::exchange(announced, true) && settings_.notify) {
      settings_.notify(fmt::format("{}: waiting for another program that is downloading it", name));
    }
    if (settings_.progress) settings_.progress({.file = name, .total = file.size});
  });
  if (!path_exists(pointer) && size_of_file(blob) != file.size) download(server, name, file);
  link_to_blob(pointer, blob);
  return true;
}

void HubCache::download(HubServer& server, std::string_view name, const RemoteFile& file) const {
  const fs::path blobs = root_ / "blobs";
  // Not huggingface_hub's <etag>.incomplete, which hf_transfer fills out of order, so that it has holes.
  const fs::path partial = blobs / (file.etag + ".burnish-partial");
  make_folders(blobs);
  const Descriptor output(partial, O_WRONLY | O_CREAT | (size_of_file(partial) > file.size ? O_TRUNC : 0));
  if (!output) fail_to_change(partial, "created", errno);
  const int64_t present = std::max<int64_t>(size_of_file(partial), 0);
  check_space(blobs, name, file.size - present);

  server.download(name, file, present, [&](int64_t offset, std::string_view bytes) {
    if (::lseek(output.get(), offset, SEEK_SET) < 0 || !output.write_all(bytes))
      fail_to_change(partial, "written", errno);
  });
  if (!output.sync()) fail_to_change(partial, "written", errno);
  if (HubServer::has_its_hash(file, partial)) return real_file_system().rename(partial, blobs / file.etag);
  real_file_system().remove(partial);
  if (present > 0) return download(server, name, file);  // A power cut can damage what an earlier run had fetched.
  fail(
      "{}: what arrived does not have the hash that the Hub gives for it, and was discarded; run again, and check "
      "HF_ENDPOINT and any proxy",
      name);
}

}  // namespace burnish
