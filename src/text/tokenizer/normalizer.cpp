#include "text/tokenizer/normalizer.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include <utf8proc.h>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

/// No character below this one combines with what precedes it, and text made of such characters is in NFC.
constexpr utf8proc_int32_t kFirstCombining = 0x300;

struct Character {
  utf8proc_int32_t code = 0;
  int combining_class = 0;
  bool is_inert = false;
  Range source;
};

std::vector<Character> decompose(const AlignedText& text) {
  std::vector<Character> characters;
  for (uint32_t begin = 0; begin < text.size();) {
    const char32_t character = character_at(text.text(), begin);
    const uint32_t end = begin + static_cast<uint32_t>(character_size(text.text()[begin]));
    const Range source = text.source({begin, end});
    const auto code = static_cast<utf8proc_int32_t>(character);
    begin = end;
    if (code < 0x80 || is_newer_than_normalization(character)) {
      characters.push_back({.code = code, .is_inert = code >= 0x80, .source = source});
      continue;
    }
    utf8proc_int32_t parts[4];  // No canonical decomposition is longer.
    const utf8proc_ssize_t count = utf8proc_decompose_char(code, parts, 4, UTF8PROC_DECOMPOSE, nullptr);
    for (const utf8proc_int32_t part : std::span(parts, static_cast<size_t>(count))) {
      characters.push_back(
          {.code = part, .combining_class = utf8proc_get_property(part)->combining_class, .source = source});
    }
  }
  return characters;
}

/// Sorts each run of marks by class. They then share one source, so that sources stay in the order of the text.
void order_marks(std::vector<Character>& characters) {
  for (auto first = characters.begin(); first != characters.end();) {
    const auto last = std::ranges::find(first, characters.end(), 0, &Character::combining_class);
    const std::span marks(first, last);
    if (!std::ranges::is_sorted(marks, {}, &Character::combining_class)) {
      const Range source{marks.front().source.begin, marks.back().source.end};
      std::multimap<int, utf8proc_int32_t> ordered;  // Keeps marks of one class in their order.
      for (const Character& mark : marks) ordered.emplace(mark.combining_class, mark.code);
      auto mark = marks.begin();
      for (const auto& [combining_class, code] : ordered) {
        *mark++ = {.code = code, .combining_class = combining_class, .source = source};
      }
    }
    first = last == characters.end() ? last : last + 1;
  }
}

/// Makes `starter` the one character that stands for both, if there is one.
bool absorb(Character& starter, const Character& next) {
  if (next.code < kFirstCombining || starter.is_inert || next.is_inert) return false;
  utf8proc_int32_t pair[] = {starter.code, next.code};
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enum is a set of flags.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  // The second test: utf8proc 2.8 swallows U+11A7 after a Hangul syllable.
  if (utf8proc_normalize_utf32(pair, 2, options) != 1 || pair[0] == starter.code) return false;
  starter.code = pair[0];
  starter.source.end = next.source.end;
  return true;
}

/// Unicode's canonical composition, one character at a time in order to keep the sources.
void to_nfc(AlignedText& text) {
  if (std::ranges::all_of(text.text(), [](unsigned char byte) { return byte < (0xc0 | kFirstCombining >> 6); })) return;
  std::vector<Character> characters = decompose(text);
  order_marks(characters);
  size_t kept = 0;
  std::optional<size_t> starter;
  for (const Character character : characters) {
    const bool reaches_starter =
        starter && (*starter == kept - 1 || characters[kept - 1].combining_class < character.combining_class);
    if (reaches_starter && absorb(characters[*starter], character)) continue;
    if (character.combining_class == 0) starter = kept;
    characters[kept++] = character;
  }
  text = text.emptied();
  for (const Character& character : std::span(characters).first(kept)) {
    text.append(to_utf8(static_cast<char32_t>(character.code)), character.source);
  }
}

void prepend(AlignedText& text, std::string_view prefix) {
  if (text.size() == 0) return;
  AlignedText result = text.emptied();
  result.append(prefix, text.source({0, 1}));
  result.append(text, {0, text.size()});
  text = std::move(result);
}

}  // namespace

Normalizer::Normalizer(const JsonField& stage) {
  for (const JsonField& step : steps_of(stage, "normalizers")) {
    const std::string& type = step["type"].string();
    if (type == "NFC") {
      steps_.emplace_back(to_nfc);
    } else if (type == "Prepend") {
      steps_.emplace_back([prefix = step["prepend"].string()](AlignedText& text) { prepend(text, prefix); });
    } else if (type == "Replace") {
      steps_.emplace_back([pattern = Pattern(step["pattern"]), content = step["content"].string()](AlignedText& text) {
        text = replace_all(text, pattern, content);
      });
    } else {
      reject_type(step, "NFC, Prepend and Replace");
    }
  }
}

AlignedText Normalizer::normalize(AlignedText text) const {
  for (const auto& step : steps_) step(text);
  return text;
}

}  // namespace burnish::tokenizer
