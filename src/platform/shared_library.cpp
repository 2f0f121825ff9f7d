#include "platform/shared_library.h"

#include <dlfcn.h>

#include "core/error.h"
#include "platform/files.h"
#include "platform/system.h"

namespace burnish {

SharedLibrary::SharedLibrary(const std::filesystem::path& path)
    : handle_(::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE), &::dlclose) {
  if (!handle_) fail("{} cannot be loaded: {}", path.filename().string(), ::dlerror());
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = ::dlsym(handle_.get(), name);
  if (address == nullptr) fail("{}; build or install Burnish again", ::dlerror());
  return address;
}

bool SharedLibrary::defines(const char* name) const { return ::dlsym(handle_.get(), name) != nullptr; }

std::filesystem::path SharedLibrary::file_that_defines(const char* name) const {
  return file_that_holds(::dlsym(handle_.get(), name));
}

std::filesystem::path file_that_holds(const void* address) {
  Dl_info found{};
  return address != nullptr && ::dladdr(address, &found) != 0 ? found.dli_fname : "";
}

std::filesystem::path module_path(std::string_view name) {
  const std::filesystem::path beside_library = own_code_file().parent_path() / "lib";
  const std::filesystem::path folder =
      path_exists(beside_library) ? beside_library : program_folder().parent_path() / "lib";
  return folder / fmt::format("libburnish_{}.so", name);
}

}  // namespace burnish
