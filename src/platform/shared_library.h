#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace burnish {

/// A shared library, loaded on demand. Its code stays mapped until the process ends, since threads that it started and
/// exceptions that it threw can outlive this handle.
class SharedLibrary {
 public:
  /// Throws an Error that quotes the loader, which names any library that this one needs and that is missing.
  explicit SharedLibrary(const std::filesystem::path& path);

  /// The `extern "C"` function of that name. Throws an Error if there is none.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  /// These also look in the libraries that it needs. The path is empty if none defines the symbol.
  bool defines(const char* name) const;
  std::filesystem::path file_that_defines(const char* name) const;

 private:
  void* symbol(const char* name) const;

  std::unique_ptr<void, int (*)(void*)> handle_;
};

/// The loaded file that this address lies in, or an empty path.
std::filesystem::path file_that_holds(const void* address);

/// Where Burnish's module `name` is if it was built: lib/libburnish_<name>.so, beside the program's bin/, or
/// beside the shared library that Burnish is linked into if that has a lib/.
std::filesystem::path module_path(std::string_view name);

}  // namespace burnish
