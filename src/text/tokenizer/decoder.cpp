#include "text/tokenizer/decoder.h"

#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

using Tokens = std::vector<std::string>;

std::string concatenate(const Tokens& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

size_t size_of(const Tokens& tokens) {
  size_t size = 0;
  for (const std::string& token : tokens) size += token.size();
  return size;
}

void fuse(Tokens& tokens) { tokens = {concatenate(tokens)}; }

void separate_by_spaces(Tokens& tokens) {
  for (size_t i = 1; i < tokens.size(); ++i) tokens[i - 1] += ' ';
}

/// The bytes that a byte-level token spells. An added token may hold other characters, and then stands for itself.
std::string bytes_of(const std::string& token) {
  static constexpr auto kBytes = [] {
    std::array<int, kByteCharactersEnd> bytes{};
    bytes.fill(-1);
    for (int byte = 0; byte < 256; ++byte) bytes[byte_character(static_cast<unsigned char>(byte))] = byte;
    return bytes;
  }();
  std::string bytes;
  for (size_t position = 0; position < token.size(); position += character_size(token[position])) {
    const char32_t character = character_at(token, position);
    if (character >= kBytes.size() || kBytes[character] < 0) return token;
    bytes.push_back(static_cast<char>(kBytes[character]));
  }
  return bytes;
}

void decode_byte_level(Tokens& tokens) {
  for (std::string& token : tokens) token = bytes_of(token);
  tokens = {repair_utf8(concatenate(tokens))};
}

void decode_byte_fallback(Tokens& tokens) {
  Tokens result;
  std::string run;
  const auto finish_run = [&] {
    if (!is_valid_utf8(run)) {
      result.insert(result.end(), run.size(), "\uFFFD");
    } else if (!run.empty()) {
      result.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run.push_back(*byte);
    } else {
      finish_run();
      result.push_back(std::move(token));
    }
  }
  finish_run();
  tokens = std::move(result);
}

struct Replace {
  Pattern pattern;
  std::string content;
  std::string content_in_first;

  void operator()(Tokens& tokens) const {
    for (std::string& token : tokens) {
      const AlignedText text(token, {0, narrow<uint32_t>(token.size())});
      token = replace_all(text, pattern, &token == tokens.data() ? content_in_first : content).text();
    }
  }
};

/// Takes up to `start` and `stop` copies of a character from the two ends of each token.
struct Strip {
  std::string character;
  int64_t start = 0;
  int64_t stop = 0;

  void operator()(Tokens& tokens) const {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int64_t i = 0; i < start && rest.starts_with(character); ++i) rest.remove_prefix(character.size());
      for (int64_t i = 0; i < stop && rest.ends_with(character); ++i) rest.remove_suffix(character.size());
      token = std::string(rest);
    }
  }
};

}  // namespace

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

Decoder::Decoder(const JsonField& stage) {
  if (!stage) steps_.emplace_back(separate_by_spaces);
  for (const JsonField& step : steps_of(stage, "decoders")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") {
      steps_.emplace_back(decode_byte_level);
    } else if (type == "ByteFallback") {
      steps_.emplace_back(decode_byte_fallback);
    } else if (type == "Fuse") {
      steps_.emplace_back(fuse);
    } else if (type == "Replace") {
      steps_.emplace_back(Replace{Pattern(step["pattern"]), step["content"].string(), step["content"].string()});
    } else if (type == "Metaspace") {
      const Metaspace metaspace(step);
      const bool prepends = metaspace.prepend != Metaspace::Prepend::Never;
      steps_.emplace_back(Replace{Pattern::literal(metaspace.replacement), " ", prepends ? "" : " "});
    } else if (type == "Strip") {
      steps_.emplace_back(Strip{one_character(step["content"]), step["start"].integer(), step["stop"].integer()});
    } else {
      reject_type(step, "ByteFallback, ByteLevel, Fuse, Metaspace, Replace and Strip");
    }
  }
}

std::string Decoder::decode(std::vector<std::string> tokens) const {
  const size_t limit = growth_limit(size_of(tokens));
  for (const auto& step : steps_) {
    step(tokens);
    if (size_of(tokens) > limit) refuse_length(limit);
  }
  return concatenate(tokens);
}

}  // namespace burnish::tokenizer
