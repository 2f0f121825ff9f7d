#include "text/tokenizer.h"

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "fuzz/targets.h"
#include "text/lossless_tokenizers.h"
#include "text/tokenizer/utf8.h"

namespace burnish {
namespace {

using tokenizer::is_valid_utf8;

void check_encoding(const Tokenizer& tokenizer, std::string_view text, const Encoding& encoding) {
  require(is_valid_utf8(text), "only UTF-8 is encoded");
  require(encoding.ids.size() == encoding.spans.size(), "each token has a span");
  for (const int32_t id : encoding.ids) require(id >= 0 && id < tokenizer.size(), "an id lies in the vocabulary");
  size_t previous = 0;
  for (const auto [begin, end] : encoding.spans) {
    require(begin < end && is_between_characters(text, begin) && is_between_characters(text, end),
            "a span holds whole characters of the text");
    require(std::exchange(previous, begin) <= begin, "spans are in the order of the text");
  }
}

/// Any ids can be decoded, since a model can give any.
void check_decoding(const Tokenizer& tokenizer, std::string_view bytes) {
  std::vector<int32_t> ids;
  for (const unsigned char byte : bytes) ids.push_back(byte % (tokenizer.size() + 2) - 1);
  require(is_valid_utf8(tokenizer.decode(ids, bytes.size() % 2 == 0)), "decoding gives UTF-8");
}

bool try_lossless(const Tokenizer& tokenizer, std::string_view text) {
  check_decoding(tokenizer, text);
  Encoding encoding;
  if (!is_accepted("", [&] { encoding = tokenizer.encode(text); })) {
    require(!is_valid_utf8(text), "any UTF-8 is encoded");
    return false;
  }
  check_encoding(tokenizer, text, encoding);
  size_t covered = 0;
  for (const TokenSpan span : encoding.spans) {
    require(span.begin <= covered, "spans leave no gap");
    covered = span.end;
  }
  require(covered == text.size(), "spans reach the end");
  const bool has_space_mark = text.find("▁") != std::string_view::npos;  // It can decode as a space.
  require(has_space_mark || tokenizer.decode(encoding.ids) == text, "decoding undoes encoding");
  return true;
}

bool try_file(std::string_view file, std::string_view text) {
  std::optional<Tokenizer> tokenizer;
  const bool is_read = is_accepted("input:", [&] {
    const Json document = parse_json(file, "input");
    tokenizer.emplace(JsonField(document, "input"));
  });
  return is_read && is_accepted("", [&] {
           check_decoding(*tokenizer, text);
           const Encoding encoding = tokenizer->encode(text);
           check_encoding(*tokenizer, text, encoding);
           require(is_valid_utf8(tokenizer->decode(encoding.ids)), "decoding gives UTF-8");
         });
}

}  // namespace

bool fuzz_tokenizer(std::string_view input) {
  const auto [text, file] = parts_of(input);
  if (!file.empty()) return try_file(file, text);
  static const std::array tokenizers{byte_level_tokenizer(), byte_fallback_tokenizer()};
  return try_lossless(tokenizers[0], text) && try_lossless(tokenizers[1], text);
}

}  // namespace burnish
