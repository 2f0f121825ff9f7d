#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/jinja/text.h"

// Python's string operations. Each keeps the origin of every byte.
namespace burnish::jinja {

enum class Side { Left, Right, Both };
enum class Case {
  Lower,
  Upper,
  Capitalized,
  Title,      ///< `str.title`: a word is a run of cased letters.
  WordStarts  ///< The `title` filter: a word follows a space, a hyphen or an opening bracket.
};

/// The byte offset of the first or last `needle`, or npos.
size_t find_first(Workspace& work, std::string_view text, std::string_view needle);
size_t find_last(Workspace& work, std::string_view text, std::string_view needle);

/// Removes the given characters, or else white space.
Text strip(Workspace& work, const Text& text, Side side, std::optional<std::string_view> characters = {});

/// Splits at `separator`, or else at runs of white space, at most `limit` times from `side` unless that is negative.
std::vector<Text> split(Workspace& work, Text text, std::optional<std::string_view> separator, int64_t limit,
                        Side side);
std::vector<Text> split_lines(Workspace& work, Text text, bool keep_ends);

/// Replaces at most `limit` times unless that is negative. New bytes of no message take the origin of those replaced.
Text replace(Workspace& work, Text text, std::string_view old, const Text& replacement, int64_t limit = -1);

Text change_case(Workspace& work, const Text& text, Case wanted);

/// The text as markup, with the characters that HTML reserves replaced unless it is markup already.
Text escape_html(Workspace& work, const Text& text);

}  // namespace burnish::jinja
