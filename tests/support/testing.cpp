#include "support/testing.h"

#include <cstdlib>
#include <fstream>
#include <string>

#include "core/error.h"

namespace burnish {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "burnish-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) fail("cannot make {}", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::filesystem::path& name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  if (!(std::ofstream(file, std::ios::binary) << content)) fail("cannot write {}", file.string());
  return file;
}

testing::AssertionResult is_refused(const std::function<void()>& action,
                                    std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    for (const std::string_view part : parts) {
      if (message.find(part) == std::string_view::npos) {
        return testing::AssertionFailure() << '"' << message << "\" lacks \"" << part << '"';
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was refused";
}

}  // namespace burnish
