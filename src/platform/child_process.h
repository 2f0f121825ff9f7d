#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace burnish {

/// A program that shares this one's output, and does not outlive this object.
class ChildProcess {
 public:
  /// `arguments` start with its name. `variables` are laid over this process's environment.
  ChildProcess(const std::filesystem::path& program, const std::vector<std::string>& arguments,
               const std::map<std::string, std::string>& variables);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Kills it if it still runs.
  ~ChildProcess();

  /// Its exit status, or 128 + N after signal N. Nothing if it is still running at that time.
  std::optional<int> status(std::chrono::steady_clock::time_point until = {});

 private:
  int id_ = 0;
  std::optional<int> status_;
};

/// The arguments that this process was started with, its name first.
std::vector<std::string> own_arguments();

}  // namespace burnish
