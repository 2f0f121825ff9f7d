#include "platform/child_process.h"

#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/error.h"

namespace burnish {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

ChildProcess::ChildProcess(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                           const std::map<std::string, std::string>& variables) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains(std::string(*entry, std::strcspn(*entry, "=")))) environment.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables) environment.push_back(fmt::format("{}={}", name, value));
  const int error = ::posix_spawn(&id_, program.c_str(), nullptr, nullptr, pointers_to(arguments).data(),
                                  pointers_to(environment).data());
  if (error != 0) fail("cannot start {} ({})", program.string(), std::strerror(error));
}

ChildProcess::~ChildProcess() {
  if (status()) return;
  ::kill(-id_, SIGKILL);  // What it has started too, if it leads a process group.
  ::kill(id_, SIGKILL);
  status(std::chrono::steady_clock::now() + std::chrono::seconds(5));  // One that is stuck in a driver may never end.
}

std::optional<int> ChildProcess::status(std::chrono::steady_clock::time_point until) {
  while (!status_) {
    int raw = 0;  // It stays so if SIGCHLD is ignored, and the system has reaped the child.
    if (::waitpid(id_, &raw, WNOHANG) != 0) {
      status_ = WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw);
    } else if (std::chrono::steady_clock::now() < until) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else {
      break;
    }
  }
  return status_;
}

std::vector<std::string> own_arguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  for (std::string word; std::getline(file, word, '\0');) arguments.push_back(word);
  return arguments;
}

}  // namespace burnish
