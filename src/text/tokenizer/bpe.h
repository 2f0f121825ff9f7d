#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "io/json_field.h"
#include "text/tokenizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

namespace burnish::tokenizer {

/// Byte-pair encoding: a word starts as characters, and the neighbours with the lowest rank merge until none can.
class Bpe {
 public:
  explicit Bpe(const JsonField& model);

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Appends the words' tokens. A word of n characters takes O(n log n), since it can be a whole document.
  void encode(const Words& words, Encoding& encoding) const;

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Merge {
    uint64_t pair = UINT64_MAX;  ///< The left id above the right.
    uint32_t rank = kNone;
    int32_t result = kNoToken;
  };

  /// A link in the list of a word's tokens.
  struct Symbol {
    int32_t id = kNoToken;
    Range bytes;
    uint32_t previous = kNone;
    uint32_t next = kNone;
    uint32_t rank = kNone;  ///< Of the merge with the next symbol.
    int32_t result = kNoToken;
  };

  void read_merges(const JsonField& merges);
  size_t slot_of(uint64_t pair) const;
  void spell(std::string_view text, Range word, std::vector<Symbol>& symbols) const;
  void merge(std::vector<Symbol>& symbols, std::vector<uint64_t>& queue) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;  ///< Open addressing: a power of two, at most half full.
  std::array<int32_t, kByteCharactersEnd> character_ids_{};
  std::array<int32_t, 256> byte_ids_{};  ///< <0x00> to <0xFF>, if characters fall back to bytes.
  int32_t unknown_id_ = kNoToken;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace burnish::tokenizer
