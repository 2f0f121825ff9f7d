#include "platform/cut_files.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include <sys/mman.h>
#include <unistd.h>

#include "core/error.h"
#include "platform/descriptor.h"

namespace burnish {
namespace {

using namespace std::string_view_literals;

constexpr int kBadInput = 2;
constexpr std::string_view kProblem = "was cut short, or its disk failed, while Burnish read it";
constexpr std::string_view kRemedy = "run again once the file is whole. What was saved before is intact";

struct Mapping {
  const std::byte* end = nullptr;
  std::shared_ptr<const std::string> name;  ///< The handler can copy this without allocating.
  bool is_zeros = false;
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
int guards = 0;
std::shared_ptr<const std::string> first_cut;  ///< Its name.

/// Replaces what is mapped there by an open file, or without one by zeros.
bool map_over(const std::byte* begin, const std::byte* end, int file = -1) {
  const int flags = MAP_PRIVATE | MAP_FIXED | (file < 0 ? MAP_ANONYMOUS : 0);
  return ::mmap(const_cast<std::byte*>(begin), end - begin, PROT_READ, flags, file, 0) != MAP_FAILED;
}

[[noreturn]] void exit_for(std::string_view name) {
  for (const std::string_view part : {"\nerror: "sv, name, ": "sv, kProblem, "; "sv, kRemedy, "\n"sv}) {
    if (::write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  std::_Exit(kBadInput);
}

void on_fault(int number, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR) {
    const Lock lock;
    const auto* address = static_cast<const std::byte*>(info->si_addr);
    const auto next = mappings().upper_bound(address);
    if (next != mappings().begin() && address < std::prev(next)->second.end) {
      auto& [begin, mapping] = *std::prev(next);
      if (guards == 0 || !map_over(begin, mapping.end)) exit_for(*mapping.name);
      mapping.is_zeros = true;
      if (!first_cut) first_cut = mapping.name;
      return;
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
  Mapping mapping{bytes.data() + bytes.size(), std::make_shared<std::string>(std::move(name))};
  const Lock lock;
  mappings()[bytes.data()] = std::move(mapping);
}

void forget_mapping(std::span<const std::byte> bytes) {
  const Lock lock;
  mappings().erase(bytes.data());
}

CutFileGuard::CutFileGuard() {
  const Lock lock;
  ++guards;
}

CutFileGuard::~CutFileGuard() {
  const Lock lock;
  if (--guards > 0 || !first_cut) return;
  const Descriptor empty(::memfd_create("cut", MFD_CLOEXEC));
  for (auto& [begin, mapping] : mappings()) {
    if (mapping.is_zeros && (!empty || !map_over(begin, mapping.end, empty.get()))) exit_for(*mapping.name);
    mapping.is_zeros = false;
  }
  first_cut.reset();
}

void refuse_cut_files() {
  const Lock lock;
  if (first_cut) refuse("{}: {}; {}", *first_cut, kProblem, kRemedy);
}

}  // namespace burnish
