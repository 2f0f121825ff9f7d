#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

bool touches_word(std::string_view text, Range bytes) {
  return (bytes.begin > 0 && is_word_character(character_at(text, previous_character(text, bytes.begin)))) ||
         (bytes.end < text.size() && is_word_character(character_at(text, bytes.end)));
}

uint32_t skip_whitespace_back(std::string_view text, uint32_t position, uint32_t limit) {
  while (position > limit && is_whitespace(character_at(text, previous_character(text, position)))) {
    position = static_cast<uint32_t>(previous_character(text, position));
  }
  return position;
}

uint32_t skip_whitespace(std::string_view text, uint32_t position) {
  while (position < text.size() && is_whitespace(character_at(text, position))) {
    position += static_cast<uint32_t>(character_size(text[position]));
  }
  return position;
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) starts_token_[static_cast<unsigned char>(token.content[0])] = true;
}

const AddedToken* AddedTokens::longest_prefix(std::string_view text) const {
  if (!starts_token_[static_cast<unsigned char>(text[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // They share the text's first `depth` bytes, and are longer.
  for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_of = [depth](const AddedToken& token) { return static_cast<unsigned char>(token.content[depth]); };
    const auto matching = std::ranges::equal_range(candidates, static_cast<unsigned char>(text[depth]), {}, byte_of);
    candidates = {matching.begin(), matching.end()};
    for (; !candidates.empty() && candidates[0].content.size() == depth + 1; candidates = candidates.subspan(1)) {
      longest = candidates.data();
    }
  }
  return longest;
}

std::vector<Segment> AddedTokens::split(std::string_view text) const {
  std::vector<Segment> segments;
  uint32_t done = 0;
  for (uint32_t position = 0; position < text.size();) {
    const AddedToken* token = longest_prefix(text.substr(position));
    if (token == nullptr) {
      ++position;
      continue;
    }
    const Range bytes{position, position + static_cast<uint32_t>(token->content.size())};
    position = bytes.end;
    if (token->single_word && touches_word(text, bytes)) continue;
    const uint32_t begin = token->lstrip ? skip_whitespace_back(text, bytes.begin, done) : bytes.begin;
    if (done < begin) segments.push_back({.bytes = {done, begin}});
    segments.push_back({.bytes = bytes, .id = token->id});
    done = token->rstrip ? skip_whitespace(text, std::max(bytes.end, done)) : bytes.end;
  }
  if (done < text.size()) segments.push_back({.bytes = {done, static_cast<uint32_t>(text.size())}});
  return segments;
}

}  // namespace burnish::tokenizer
