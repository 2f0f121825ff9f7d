#include "platform/system.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <system_error>
#include <vector>

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/arithmetic.h"
#include "core/error.h"
#include "platform/descriptor.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

/// None if the file cannot be read: each of the kernel's files is absent on some machine.
std::vector<std::string> words_of(const fs::path& path) {
  std::vector<std::string> words;
  std::ifstream file(path);
  for (std::string word; file >> word;) words.push_back(word);
  return words;
}

/// Nothing for "max" and -1, by which the kernel means no limit.
std::optional<int64_t> count_at(const std::vector<std::string>& words, size_t index) {
  if (index >= words.size()) return std::nullopt;
  int64_t value = -1;
  std::from_chars(words[index].data(), words[index].data() + words[index].size(), value);
  return value < 0 ? std::nullopt : std::optional(value);
}

std::optional<int64_t> count_in(const fs::path& path) { return count_at(words_of(path), 0); }

std::optional<int64_t> count_after(const std::vector<std::string>& words, std::string_view label) {
  return count_at(words, std::ranges::find(words, label) - words.begin() + 1);
}

/// The folders of this process's control group and of those above it, since each can set a limit. In a container some
/// do not exist. Lines of /proc/self/cgroup are "0::<group>" in version 2 and "<n>:<controllers>:<group>" in version 1.
std::vector<fs::path> control_groups(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    const bool listed = fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    folders.push_back(root / "sys/fs/cgroup" / (listed ? controller : ""));
    for (const fs::path& part : fs::path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

struct MemoryFiles {
  std::string_view limit, usage, active_cache, inactive_cache;
};

constexpr std::array kMemoryFiles = {
    MemoryFiles{"memory.max", "memory.current", "active_file", "inactive_file"},
    MemoryFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
};

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

void set_default_variable(const char* name, const char* value) { ::setenv(name, value, 0); }

fs::path user_cache_folder() {
  return environment_variable("XDG_CACHE_HOME").value_or(environment_variable("HOME").value_or(".") + "/.cache");
}

fs::path program_folder() {
  std::error_code error;
  const fs::path program = fs::read_symlink(kProgramFile, error);
  if (error) fail("cannot find the running program through {} ({}); mount /proc", kProgramFile, error.message());
  return program.parent_path();
}

fs::path own_code_file() {
  static const fs::path file = [] {
    Dl_info found{};
    link_map* loaded = nullptr;  // The program's own entry has no name.
    ::dladdr1(&file, &found, reinterpret_cast<void**>(&loaded), RTLD_DL_LINKMAP);
    return loaded != nullptr && *loaded->l_name != '\0' ? fs::absolute(loaded->l_name) : fs::path(kProgramFile);
  }();
  return file;
}

int64_t peak_resident_bytes() {
  // getrusage also counts what the parent held before it started this program, so it is the second choice.
  if (const auto kib = count_after(words_of("/proc/self/status"), "VmHWM:")) return *kib * 1024;
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

int64_t resident_bytes() {
  ::malloc_trim(0);
  const auto kib = count_after(words_of("/proc/self/status"), "VmRSS:");
  return kib ? *kib * 1024 : peak_resident_bytes();
}

HostMemory host_memory(const fs::path& root) {
  const auto info = words_of(root / "proc/meminfo");
  const int64_t page = ::sysconf(_SC_PAGESIZE);
  HostMemory memory{.total = ::sysconf(_SC_PHYS_PAGES) * page, .available = ::sysconf(_SC_AVPHYS_PAGES) * page};
  if (const auto kib = count_after(info, "MemTotal:")) memory.total = *kib * 1024;
  if (const auto kib = count_after(info, "MemAvailable:")) memory.available = *kib * 1024;

  for (const fs::path& group : control_groups(root, "memory")) {
    for (const MemoryFiles& names : kMemoryFiles) {
      const auto limit = count_in(group / names.limit);
      if (!limit) continue;
      const auto stat = words_of(group / "memory.stat");
      const int64_t cache =
          count_after(stat, names.active_cache).value_or(0) + count_after(stat, names.inactive_cache).value_or(0);
      const int64_t held = std::clamp<int64_t>(count_in(group / names.usage).value_or(0) - cache, 0, *limit);
      memory.total = std::min(memory.total, *limit);
      memory.available = std::min(memory.available, *limit - held);
    }
  }
  return memory;
}

std::vector<int> allowed_cpus() {
  cpu_set_t allowed;
  const bool is_known = ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  const int64_t end = is_known ? CPU_SETSIZE : ::sysconf(_SC_NPROCESSORS_ONLN);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < end; ++cpu) {
    if (!is_known || CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

int usable_cpu_count(const fs::path& root) {
  int64_t count = std::ssize(allowed_cpus());
  const auto apply = [&count](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period > 0) count = std::min(count, ceil_div(*quota, *period));
  };
  for (const fs::path& group : control_groups(root, "cpu")) {
    const auto words = words_of(group / "cpu.max");
    apply(count_at(words, 0), count_at(words, 1));
    apply(count_in(group / "cpu.cfs_quota_us"), count_in(group / "cpu.cfs_period_us"));
  }
  return narrow<int>(std::max<int64_t>(count, 1));
}

std::optional<int64_t> free_disk_bytes(const fs::path& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error || space.capacity == 0 || !std::in_range<int64_t>(space.available)) return std::nullopt;
  return static_cast<int64_t>(space.available);
}

fs::path make_temporary_folder(std::string_view prefix) {
  std::string path = fmt::format("{}/{}-XXXXXX", environment_variable("TMPDIR").value_or("/tmp"), prefix);
  if (::mkdtemp(path.data()) == nullptr) fail_to_change(path, "made a folder", errno);
  return path;
}

std::optional<int> terminal_width(Stream stream) {
  winsize size{};
  if (::ioctl(stream == Stream::Output ? STDOUT_FILENO : STDERR_FILENO, TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : 80;  // Serial lines and some emulators report no size.
}

}  // namespace burnish
