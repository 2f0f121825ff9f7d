#include "backends/discovery/libraries.h"

#include <algorithm>
#include <exception>
#include <sstream>

#include "burnish/error.h"
#include "platform/files.h"

namespace burnish::discovery {
namespace {

namespace fs = std::filesystem;

/// Sorted. None if the folder cannot be listed.
std::vector<fs::path> children_named(const fs::path& folder, std::string_view start) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator child(folder, error); !error && child != end(child); child.increment(error)) {
    if (child->path().filename().string().starts_with(start)) children.push_back(child->path());
  }
  std::ranges::sort(children);
  return children;
}

/// Those of a variable such as PATH. A relative one is left out: it would load code from wherever the user works.
std::vector<fs::path> folders_in(const char* variable, const LibrarySearch& search) {
  std::vector<fs::path> folders;
  std::istringstream list(search.environment(variable).value_or(""));
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with('/')) folders.emplace_back(folder);
  }
  return folders;
}

/// Folders with a lib/ that may hold a toolkit or a Python.
std::vector<fs::path> prefixes(const LibrarySearch& search) {
  std::vector<fs::path> all;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"})
    all.emplace_back(search.environment(variable).value_or(""));
  for (const fs::path& folder : folders_in("PATH", search)) {
    if (folder.filename() == "bin") all.push_back(folder.parent_path());
  }
  all.push_back(fs::path(search.environment("HOME").value_or("")) / ".local");
  for (const char* usual : {"usr/local/cuda", "usr/local", "usr"}) all.push_back(search.root / usual);
  std::erase_if(all, [](const fs::path& prefix) { return !prefix.is_absolute(); });
  return all;
}

void add_if_there(std::vector<fs::path>& places, const fs::path& file) {
  if (path_exists(file) && std::ranges::find(places, file) == places.end()) places.push_back(file);
}

}  // namespace

std::vector<LibraryFile> cublas_files(int driver_version) {
  constexpr LibraryFile kTwelve{"libcublasLt.so.12", "nvidia/cublas/lib"};
  constexpr LibraryFile kThirteen{"libcublasLt.so.13", "nvidia/cu13/lib"};
  return driver_version >= 13000 ? std::vector{kThirteen, kTwelve} : std::vector{kTwelve};
}

std::vector<fs::path> nvidia_library_places(const std::vector<LibraryFile>& files, const LibrarySearch& search) {
  std::vector<fs::path> places;
  const auto add_from_pip = [&](const fs::path& site) {
    for (const LibraryFile& file : files) add_if_there(places, site / file.pip_folder / file.name);
  };
  if (const fs::path package = search.module.parent_path().parent_path(); path_exists(package / "__init__.py"))
    add_from_pip(package.parent_path());
  // Once a copy has been loaded and found wanting, the bare name gives that copy again.
  for (const fs::path& folder : folders_in("LD_LIBRARY_PATH", search)) {
    for (const LibraryFile& file : files) add_if_there(places, folder / file.name);
  }
  for (const LibraryFile& file : files) places.emplace_back(file.name);
  for (const fs::path& prefix : prefixes(search)) {
    for (const char* lib : {"lib64", "lib"}) {
      for (const LibraryFile& file : files) add_if_there(places, prefix / lib / file.name);
      for (const fs::path& python : children_named(prefix / lib, "python3")) {
        add_from_pip(python / "site-packages");
        add_from_pip(python / "dist-packages");
      }
    }
  }
  return places;
}

std::vector<fs::path> rocm_library_places(std::string_view name, const fs::path& runtime_file) {
  std::vector<fs::path> places;
  const fs::path lib = runtime_file.parent_path().lexically_normal();
  add_if_there(places, lib / name);
  // pip puts the runtime in _rocm_sdk_core, and the libraries of each family of GPUs in a package beside it.
  for (const fs::path& package : children_named(lib.parent_path().parent_path(), "_rocm_sdk_libraries"))
    add_if_there(places, package / "lib" / name);
  places.emplace_back(name);
  return places;
}

void use_first_of(const std::vector<fs::path>& places, const std::function<void(const fs::path&)>& use) {
  std::exception_ptr kept;
  bool is_of_file = false;
  for (const fs::path& place : places) {
    try {
      return use(place);
    } catch (const Error&) {
      if (!is_of_file) kept = std::current_exception();
      is_of_file |= place.has_parent_path();
    }
  }
  if (kept) std::rethrow_exception(kept);
}

}  // namespace burnish::discovery
