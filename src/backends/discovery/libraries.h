// Where the vendors' libraries lie. Burnish links none of them, so it starts with a driver alone.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/system.h"

namespace burnish::discovery {

struct LibraryFile {
  std::string_view name;        ///< "libcublasLt.so.13".
  std::string_view pip_folder;  ///< In site-packages, such as "nvidia/cu13/lib".
};

/// The versions of cuBLASLt that a driver for this CUDA can run, the newest first.
std::vector<LibraryFile> cublas_files(int driver_version);
inline constexpr LibraryFile kNccl{"libnccl.so.2", "nvidia/nccl/lib"};

struct LibrarySearch {
  /// The back end's own file. In a wheel, that is site-packages/burnish/lib/libburnish_cuda.so.
  std::filesystem::path module = own_code_file();
  std::function<std::optional<std::string>(const char*)> environment = environment_variable;
  std::filesystem::path root = "/";
};

/// The copies of an NVIDIA library, in the order in which to try them: pip's beside Burnish's own package; those
/// on the loader's path, and the bare names for the rest of it; and those of the toolkits and Pythons that the
/// environment leads to.
std::vector<std::filesystem::path> nvidia_library_places(const std::vector<LibraryFile>& files,
                                                         const LibrarySearch& search = {});

/// The copies of a ROCm library that belong to the HIP runtime in `runtime_file`, and then the bare name. Any other
/// copy, such as torch's, would bring a second runtime into the process.
std::vector<std::filesystem::path> rocm_library_places(std::string_view name,
                                                       const std::filesystem::path& runtime_file);

/// Calls `use` on each place until it throws no Error. If all do, it passes on the Error of the first file that was
/// named by its path, since a bare name is usually just missing.
void use_first_of(const std::vector<std::filesystem::path>& places,
                  const std::function<void(const std::filesystem::path&)>& use);

}  // namespace burnish::discovery
