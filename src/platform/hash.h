#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace burnish {

/// XXH3's 128-bit hash, as `xxh128sum` prints it. It finds damage, and is no defence against forgery.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  void add(std::string_view bytes);

  /// 32 hexadecimal digits for all that was added so far.
  std::string digest() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string hash_of(std::string_view bytes);

/// One 128-bit hash of both, as numbers.
std::array<uint64_t, 2> hash_of_pair(std::string_view first, std::string_view second);

}  // namespace burnish
