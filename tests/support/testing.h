#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string_view>

#include <gtest/gtest.h>

namespace burnish {

/// A new empty folder, removed with all it holds when the object goes.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

  /// Writes a file below the folder and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

/// Succeeds if `action` throws an InputError whose message holds every one of `parts`.
testing::AssertionResult is_refused(const std::function<void()>& action, std::initializer_list<std::string_view> parts);

}  // namespace burnish
