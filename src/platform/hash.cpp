#include "platform/hash.h"

#include <fmt/core.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace burnish {

struct Hasher::State {
  XXH3_state_t xxh3;
};

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh3); }

Hasher::~Hasher() = default;

void Hasher::add(std::string_view bytes) { XXH3_128bits_update(&state_->xxh3, bytes.data(), bytes.size()); }

std::string Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(&state_->xxh3);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string hash_of(std::string_view bytes) {
  Hasher hasher;
  hasher.add(bytes);
  return hasher.digest();
}

std::array<uint64_t, 2> hash_of_pair(std::string_view first, std::string_view second) {
  const std::array halves = {XXH3_128bits(first.data(), first.size()), XXH3_128bits(second.data(), second.size())};
  const XXH128_hash_t hash = XXH3_128bits(halves.data(), sizeof(halves));
  return {hash.high64, hash.low64};
}

}  // namespace burnish
