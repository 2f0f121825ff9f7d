// For the files of io/ only.
#pragma once

#include <filesystem>
#include <string_view>
#include <utility>

namespace burnish {

/// Owns a POSIX file descriptor.
class Descriptor {
 public:
  /// Calls open(2). If that fails the object is false, and errno says why.
  Descriptor(const std::filesystem::path& path, int flags);
  /// Takes over what a system call returned.
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

  /// These return false on failure, and errno says why.
  bool write_all(std::string_view bytes) const;
  bool sync() const;

 private:
  int number_;
};

/// Throws "<path>: cannot be <verb> (<the reason for `error`>); <remedy>".
[[noreturn]] void fail_to_change(const std::filesystem::path& path, std::string_view verb, int error);

}  // namespace burnish
