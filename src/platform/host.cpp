#include "platform/host.h"

#include <cstdlib>

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace burnish {

std::string system_description() {
  utsname names{};
  if (::uname(&names) != 0) return "an unknown system";
  return std::string(names.sysname) + " " + names.release + " on " + names.machine;
}

bool is_variable_empty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value == '\0';
}

bool can_read_and_write(const std::filesystem::path& file) {
  return ::faccessat(AT_FDCWD, file.c_str(), R_OK | W_OK, AT_EACCESS) == 0;
}

}  // namespace burnish
