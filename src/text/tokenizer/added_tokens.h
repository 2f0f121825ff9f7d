#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/aligned_text.h"
#include "text/tokenizer/vocabulary.h"

namespace burnish::tokenizer {

/// A token that is found in the text as a whole, before words are cut.
struct AddedToken {
  std::string content;
  int32_t id = kNoToken;
  bool single_word = false;  ///< Not next to a letter or digit.
  bool lstrip = false;       ///< Swallows the whitespace before it.
  bool rstrip = false;       ///< Swallows the whitespace after it.
};

/// An added token without the whitespace that it swallowed, or the ordinary text between two.
struct Segment {
  Range bytes;
  int32_t id = kNoToken;
};

/// Finds added tokens: the leftmost first, and of those the longest.
class AddedTokens {
 public:
  AddedTokens() = default;
  /// No token's content is empty.
  explicit AddedTokens(std::vector<AddedToken> tokens);

  /// No segment is empty.
  std::vector<Segment> split(std::string_view text) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;

  std::vector<AddedToken> tokens_;  ///< Sorted by content, which makes them a trie.
  std::array<bool, 256> starts_token_{};
};

}  // namespace burnish::tokenizer
