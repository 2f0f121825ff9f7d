// Small tokenizers of the two common designs. Each spells any text, and has the special tokens <s> and </s>.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "text/tokenizer.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/utf8.h"

namespace burnish {

/// `stages` is a tokenizer.json without a model. The vocabulary is `tokens`, then what the merges make.
inline Tokenizer tokenizer_of(std::string_view stages, std::vector<std::string> tokens,
                              const std::vector<std::pair<std::string, std::string>>& merges) {
  Json::Array pairs;
  for (const auto& [left, right] : merges) {
    pairs.emplace_back(Json::Array{left, right});
    if (std::ranges::count(tokens, left + right) == 0) tokens.push_back(left + right);
  }
  Json::Object vocabulary;
  for (const std::string& token : tokens) vocabulary.emplace_back(token, vocabulary.size());
  Json document = parse_json(stages, "test");
  document.set("model", Json::Object{{"vocab", vocabulary}, {"merges", pairs}, {"byte_fallback", true}});
  document.set("added_tokens", Json::Array{Json::Object{{"content", "<s>"}, {"special", true}},
                                           Json::Object{{"content", "</s>"}, {"special", true}}});
  return Tokenizer(JsonField(document, "test"));
}

/// Some of its merges join part of a character to a neighbour.
inline Tokenizer byte_level_tokenizer() {
  std::vector<std::string> bytes(256);
  for (int byte = 0; byte < 256; ++byte) {
    bytes[byte] = tokenizer::to_utf8(tokenizer::byte_character(static_cast<unsigned char>(byte)));
  }
  return tokenizer_of(
      R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})", bytes,
      {{"a", "a"}, {"a", "b"}, {"Ġ", "aa"}, {"Ġ", "Ġ"}, {"a", "Ã"}, {"©", "b"}, {"Ã", "©"}, {"ð", "Ł"}});
}

inline Tokenizer byte_fallback_tokenizer() {
  std::vector<std::string> tokens{"▁", "a", "b", "é"};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  return tokenizer_of(R"({"normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
      "decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]}})",
                      tokens, {{"a", "a"}, {"▁", "a"}, {"a", "b"}, {"▁", "▁"}, {"é", "ab"}, {"b", "▁"}});
}

}  // namespace burnish
