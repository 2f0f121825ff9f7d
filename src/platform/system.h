// What the program can learn about its process and its machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

/// Nothing if the variable is unset or empty.
std::optional<std::string> environment_variable(const char* name);

/// Sets a variable of this process, unless it is set.
void set_default_variable(const char* name, const char* value);

/// $XDG_CACHE_HOME, or else ~/.cache.
std::filesystem::path user_cache_folder();

/// Leads to the running program, even if its file has been replaced since.
inline constexpr std::string_view kProgramFile = "/proc/self/exe";

/// The folder that holds the running program, with links resolved.
std::filesystem::path program_folder();

/// The shared library that Burnish is linked into, such as Python's extension module; or else kProgramFile.
std::filesystem::path own_code_file();

/// The most memory that this process has held resident, in bytes.
int64_t peak_resident_bytes();

/// The memory that it holds resident now, after it has given back what it no longer uses.
int64_t resident_bytes();

struct HostMemory {
  int64_t total = 0;      ///< Bytes: the machine's, or the control group's limit if that is less.
  int64_t available = 0;  ///< Bytes that can still be had without swapping. File caches count as available.
};

/// /proc and /sys are looked for under `root`.
HostMemory host_memory(const std::filesystem::path& root = "/");

/// The CPUs that this process may run on, or fewer if its control group's quota pays for fewer. At least 1.
int usable_cpu_count(const std::filesystem::path& root = "/");

/// The numbers of the CPUs that this process may run on.
std::vector<int> allowed_cpus();

/// The bytes that this user can still write to the disk that holds `folder`, unless the file system does not say.
std::optional<int64_t> free_disk_bytes(const std::filesystem::path& folder);

/// Makes an empty folder for this user alone, under TMPDIR or /tmp.
std::filesystem::path make_temporary_folder(std::string_view prefix);

enum class Stream { Output, Errors };

/// The width in columns if the stream is a terminal, and otherwise nothing.
std::optional<int> terminal_width(Stream stream = Stream::Errors);

}  // namespace burnish
