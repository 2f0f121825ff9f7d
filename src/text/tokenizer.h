#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/json_field.h"

namespace burnish {

/// The bytes [begin, end) of the text as given, before normalisation, that one token stands for. Tokens that each hold
/// part of a character may share its bytes.
struct TokenSpan {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const TokenSpan&) const = default;
};

struct Encoding {
  std::vector<int32_t> ids;
  std::vector<TokenSpan> spans;  ///< One for each id.
};

/// The tokens that go around a text that no chat template wrote: BOS before it, for instance.
struct TokenFrame {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

/// A BPE tokenizer as `tokenizer.json` describes it. A part that it does not implement is refused by name. It never
/// changes, so threads and copies share it freely.
class Tokenizer {
 public:
  explicit Tokenizer(const JsonField& document);
  explicit Tokenizer(const std::filesystem::path& file);

  /// The tokens of UTF-8 text, without the frame. Special tokens written in the text become their ids.
  Encoding encode(std::string_view text) const;

  /// The same tokens, a stretch at a time and in order, so that a long text takes little memory.
  void encode(std::string_view text, const std::function<void(const Encoding&)>& receive) const;

  /// What the file's post-processor puts around a text.
  const TokenFrame& frame() const;

  /// Always valid UTF-8: an unfinished character reads as U+FFFD. Ids that name no token are skipped.
  std::string decode(std::span<const int32_t> ids, bool skip_special_tokens = false) const;

  std::optional<int32_t> id_of(std::string_view token) const;
  /// The token as the vocabulary spells it; empty for an id that names none.
  std::string_view token(int32_t id) const;
  bool is_special(int32_t id) const;
  std::vector<std::string> special_tokens() const;
  /// Whether the file asks for a special token only after a space, as Llama 2's does. It is found anywhere all the
  /// same.
  bool prefixes_special_tokens() const;

  /// One more than the largest id.
  int32_t size() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace burnish
