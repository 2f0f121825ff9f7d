#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_field.h"

namespace burnish::tokenizer {

inline constexpr int32_t kNoToken = -1;

/// Tokens by id and ids by token.
class Vocabulary {
 public:
  Vocabulary() = default;
  /// From an object of {token: id}.
  explicit Vocabulary(const JsonField& entries);

  /// Of two tokens with one id, or two ids for one token, the later wins.
  void add(std::string_view token, int32_t id);

  /// kNoToken if there is none.
  int32_t id_of(std::string_view token) const { return slots_[slot_of(token)].id; }
  /// Empty if there is none.
  std::string_view token(int32_t id) const { return id >= 0 && id < id_end() ? text_of(by_id_[id]) : ""; }

  int32_t count() const { return count_; }
  int32_t id_end() const { return static_cast<int32_t>(by_id_.size()); }

 private:
  struct Entry {
    uint32_t offset = 0;
    uint32_t size = 0;
    int32_t id = kNoToken;
  };

  std::string_view text_of(const Entry& entry) const { return {texts_.data() + entry.offset, entry.size}; }
  size_t slot_of(std::string_view token) const;

  std::string texts_;  ///< All tokens, end to end.
  std::vector<Entry> by_id_;
  std::vector<Entry> slots_ = std::vector<Entry>(16);  ///< Open addressing: a power of two, at most half full.
  int32_t count_ = 0;
};

}  // namespace burnish::tokenizer
