#include "platform/cut_files.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>

#include <unistd.h>

#include "core/error.h"

namespace burnish {
namespace {

constexpr int kBadInput = 2;

struct Mapping {
  const std::byte* end = nullptr;
  std::string message;
};

/// A signal handler may not use a mutex. No thread reads a mapping while it holds this lock, so the handler gets it.
class Lock {
 public:
  Lock() {
    while (is_held.test_and_set()) std::this_thread::yield();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { is_held.clear(); }

 private:
  static inline std::atomic_flag is_held;
};

/// By their first bytes. It is never destroyed, since other statics may hold mappings.
std::map<const std::byte*, Mapping>& mappings() {
  static auto* const all = new std::map<const std::byte*, Mapping>;
  return *all;
}

struct sigaction earlier_action;

void on_fault(int number, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR) {
    const Lock lock;
    const auto* address = static_cast<const std::byte*>(info->si_addr);
    const auto next = mappings().upper_bound(address);
    if (next != mappings().begin() && address < std::prev(next)->second.end) {
      const std::string& message = std::prev(next)->second.message;
      [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, message.data(), message.size());
      std::_Exit(kBadInput);
    }
  }
  ::sigaction(number, &earlier_action, nullptr);
  std::raise(number);
}

}  // namespace

void watch_mapping(std::span<const std::byte> bytes, const std::filesystem::path& path) {
  [[maybe_unused]] static const int installed = [] {
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    return ::sigaction(SIGBUS, &action, &earlier_action);
  }();
  std::string name = path.string();
  std::erase_if(name, [](unsigned char byte) { return byte < ' '; });  // It goes straight to the terminal.
  Mapping mapping{
      bytes.data() + bytes.size(),
      fmt::format("\nerror: {}: was cut short, or its disk failed, while Burnish read it; run again once the "
                  "file is whole. What was saved before is intact\n",
                  name)};
  const Lock lock;
  mappings()[bytes.data()] = std::move(mapping);
}

void forget_mapping(std::span<const std::byte> bytes) {
  const Lock lock;
  mappings().erase(bytes.data());
}

}  // namespace burnish
