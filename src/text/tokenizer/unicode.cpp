#include "text/tokenizer/unicode.h"

#include <algorithm>
#include <span>

#include <utf8proc.h>

#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

struct Block {
  char32_t first;
  char32_t last;
  char32_t stand_in = 0;
};

// Old characters, named by category and by length in UTF-8.
constexpr char32_t kUpper3 = 0x1e00;
constexpr char32_t kUpper4 = 0x10400;
constexpr char32_t kLower3 = 0x1e01;
constexpr char32_t kLower4 = 0x10428;
constexpr char32_t kModifier4 = 0x16b40;
constexpr char32_t kLetter4 = 0x10000;
constexpr char32_t kMark3 = 0x900;
constexpr char32_t kMark4 = 0x11001;
constexpr char32_t kSpacingMark3 = 0x903;
constexpr char32_t kSpacingMark4 = 0x11000;
constexpr char32_t kDigit4 = 0x104a0;
constexpr char32_t kNumber4 = 0x10107;
constexpr char32_t kFormat3 = 0x2060;

/// The letters, marks and numbers that Unicode 15 and 16 added; and U+180E, which PCRE2 alone takes for a space.
constexpr Block kMisclassed[] = {{0x897, 0x897, kMark3},
                                 {0xcf3, 0xcf3, kSpacingMark3},
                                 {0xece, 0xece, kMark3},
                                 {0x180e, 0x180e, kFormat3},
                                 {0x1c89, 0x1c89, kUpper3},
                                 {0x1c8a, 0x1c8a, kLower3},
                                 {0xa7cb, 0xa7cc, kUpper3},
                                 {0xa7cd, 0xa7cd, kLower3},
                                 {0xa7da, 0xa7da, kUpper3},
                                 {0xa7db, 0xa7db, kLower3},
                                 {0xa7dc, 0xa7dc, kUpper3},
                                 {0x105c0, 0x105f3, kLetter4},
                                 {0x10d40, 0x10d49, kDigit4},
                                 {0x10d4a, 0x10d4d, kLetter4},
                                 {0x10d4e, 0x10d4e, kModifier4},
                                 {0x10d4f, 0x10d4f, kLetter4},
                                 {0x10d50, 0x10d65, kUpper4},
                                 {0x10d69, 0x10d6d, kMark4},
                                 {0x10d6f, 0x10d6f, kModifier4},
                                 {0x10d70, 0x10d85, kLower4},
                                 {0x10ec2, 0x10ec4, kLetter4},
                                 {0x10efc, 0x10eff, kMark4},
                                 {0x1123f, 0x11240, kLetter4},
                                 {0x11241, 0x11241, kMark4},
                                 {0x11380, 0x11389, kLetter4},
                                 {0x1138b, 0x1138b, kLetter4},
                                 {0x1138e, 0x1138e, kLetter4},
                                 {0x11390, 0x113b5, kLetter4},
                                 {0x113b7, 0x113b7, kLetter4},
                                 {0x113b8, 0x113ba, kSpacingMark4},
                                 {0x113bb, 0x113c0, kMark4},
                                 {0x113c2, 0x113c2, kSpacingMark4},
                                 {0x113c5, 0x113c5, kSpacingMark4},
                                 {0x113c7, 0x113ca, kSpacingMark4},
                                 {0x113cc, 0x113cd, kSpacingMark4},
                                 {0x113ce, 0x113ce, kMark4},
                                 {0x113cf, 0x113cf, kSpacingMark4},
                                 {0x113d0, 0x113d0, kMark4},
                                 {0x113d1, 0x113d1, kLetter4},
                                 {0x113d2, 0x113d2, kMark4},
                                 {0x113d3, 0x113d3, kLetter4},
                                 {0x113e1, 0x113e2, kMark4},
                                 {0x116d0, 0x116e3, kDigit4},
                                 {0x11bc0, 0x11be0, kLetter4},
                                 {0x11bf0, 0x11bf9, kDigit4},
                                 {0x11f00, 0x11f01, kMark4},
                                 {0x11f02, 0x11f02, kLetter4},
                                 {0x11f03, 0x11f03, kSpacingMark4},
                                 {0x11f04, 0x11f10, kLetter4},
                                 {0x11f12, 0x11f33, kLetter4},
                                 {0x11f34, 0x11f35, kSpacingMark4},
                                 {0x11f36, 0x11f3a, kMark4},
                                 {0x11f3e, 0x11f3f, kSpacingMark4},
                                 {0x11f40, 0x11f40, kMark4},
                                 {0x11f41, 0x11f41, kSpacingMark4},
                                 {0x11f42, 0x11f42, kMark4},
                                 {0x11f50, 0x11f59, kDigit4},
                                 {0x11f5a, 0x11f5a, kMark4},
                                 {0x1342f, 0x1342f, kLetter4},
                                 {0x13440, 0x13440, kMark4},
                                 {0x13441, 0x13446, kLetter4},
                                 {0x13447, 0x13455, kMark4},
                                 {0x13460, 0x143fa, kLetter4},
                                 {0x16100, 0x1611d, kLetter4},
                                 {0x1611e, 0x16129, kMark4},
                                 {0x1612a, 0x1612c, kSpacingMark4},
                                 {0x1612d, 0x1612f, kMark4},
                                 {0x16130, 0x16139, kDigit4},
                                 {0x16d40, 0x16d42, kModifier4},
                                 {0x16d43, 0x16d6a, kLetter4},
                                 {0x16d6b, 0x16d6c, kModifier4},
                                 {0x16d70, 0x16d79, kDigit4},
                                 {0x18cff, 0x18cff, kLetter4},
                                 {0x1b132, 0x1b132, kLetter4},
                                 {0x1b155, 0x1b155, kLetter4},
                                 {0x1ccf0, 0x1ccf9, kDigit4},
                                 {0x1d2c0, 0x1d2d3, kNumber4},
                                 {0x1df25, 0x1df2a, kLower4},
                                 {0x1e030, 0x1e06d, kModifier4},
                                 {0x1e08f, 0x1e08f, kMark4},
                                 {0x1e4d0, 0x1e4ea, kLetter4},
                                 {0x1e4eb, 0x1e4eb, kModifier4},
                                 {0x1e4ec, 0x1e4ef, kMark4},
                                 {0x1e4f0, 0x1e4f9, kDigit4},
                                 {0x1e5d0, 0x1e5ed, kLetter4},
                                 {0x1e5ee, 0x1e5ef, kMark4},
                                 {0x1e5f0, 0x1e5f0, kLetter4},
                                 {0x1e5f1, 0x1e5fa, kDigit4},
                                 {0x2b739, 0x2b739, kLetter4},
                                 {0x2ebf0, 0x2ee5d, kLetter4},
                                 {0x31350, 0x323af, kLetter4}};

/// The characters of Unicode 10 to 14 that canonical ordering or composition acts on.
constexpr Block kNewerMarks[] = {
    {0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
    {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1ace},   {0x1df6, 0x1dfa},
    {0xa82c, 0xa82c},   {0x10d24, 0x10d27}, {0x10eab, 0x10eac}, {0x10f46, 0x10f50}, {0x10f82, 0x10f85},
    {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e}, {0x11839, 0x1183a}, {0x11930, 0x11943},
    {0x119e0, 0x119e0}, {0x11a34, 0x11a34}, {0x11a47, 0x11a47}, {0x11a99, 0x11a99}, {0x11d42, 0x11d45},
    {0x11d97, 0x11d97}, {0x16ff0, 0x16ff1}, {0x1e130, 0x1e136}, {0x1e2ae, 0x1e2ae}, {0x1e2ec, 0x1e2ef}};

/// Circled and squared letters: symbols by category, yet alphabetic.
constexpr Block kEnclosedLetters[] = {{0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};

const Block* find_block(std::span<const Block> blocks, char32_t character) {
  if (character < blocks.front().first) return nullptr;
  const auto found = std::ranges::lower_bound(blocks, character, {}, &Block::last);
  return found != blocks.end() && found->first <= character ? &*found : nullptr;
}

}  // namespace

bool is_whitespace(char32_t character) {
  if ((character >= '\t' && character <= '\r') || character == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

int columns_of(char32_t character) { return utf8proc_charwidth(static_cast<utf8proc_int32_t>(character)); }

bool is_word_character(char32_t character) {
  if (const Block* block = find_block(kMisclassed, character)) character = block->stand_in;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  const bool is_joiner = character == 0x200c || character == 0x200d;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         is_joiner || find_block(kEnclosedLetters, character) != nullptr;
}

bool is_newer_than_normalization(char32_t character) {
  return find_block(kNewerMarks, character) != nullptr || find_block(kMisclassed, character) != nullptr;
}

std::optional<std::string> with_stand_ins(std::string_view text) {
  std::optional<std::string> copy;
  for (size_t position = 0; position < text.size(); ++position) {
    if (static_cast<unsigned char>(text[position]) < 0xe0) continue;  // Starts no character of three or four bytes.
    if (const Block* block = find_block(kMisclassed, character_at(text, position))) {
      if (!copy) copy = text;
      const std::string stand_in = to_utf8(block->stand_in);
      copy->replace(position, stand_in.size(), stand_in);
    }
  }
  return copy;
}

}  // namespace burnish::tokenizer
