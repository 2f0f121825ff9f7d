// What a tokenizer.json may hold:
//
//   Model            BPE, with byte_fallback, unk_token, fuse_unk and ignore_merges
//   Added tokens     lstrip, rstrip, single_word, normalized
//   Normalizer       NFC, Prepend, Replace, Sequence
//   Pre-tokenizer    ByteLevel, Digits, Metaspace, Split, Sequence
//   Post-processor   ByteLevel, TemplateProcessing, Sequence
//   Decoder          ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, Sequence
//
// As in transformers 5, the post-processor decides on BOS, so add_bos_token and add_eos_token have no effect. The
// file's truncation and padding are not applied, and split_special_tokens is refused. As in `tokenizers` 0.23, a
// character that has no token, bytes or unknown token is left out, and letters, marks, numbers and spaces are those of
// Unicode 16. Punctuation and symbol classes, which no supported family uses, follow the system's PCRE2. The pipeline:
// find added tokens, normalise the text between them, find the added tokens that are matched after normalisation, cut
// the rest into words, and merge each word. The file's `truncation` and `padding` are not applied, as in transformers:
// a run's own settings decide lengths.
#include "text/tokenizer.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/utf8.h"
#include "text/tokenizer/windows.h"

namespace burnish {

using namespace tokenizer;

namespace {

/// Real frames have one or two. A few pieces that each name a long list would otherwise fill any memory.
constexpr size_t kMaxFrameTokens = 64;

/// Each TemplateProcessing step wraps what the steps before it gave.
TokenFrame read_frame(const JsonField& stage, int32_t id_end) {
  TokenFrame frame;
  for (const JsonField& step : steps_of(stage, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;  // It only trims the offsets that the library reports.
    if (type != "TemplateProcessing") reject_type(step, "ByteLevel and TemplateProcessing");
    std::vector<int32_t> before;
    int texts = 0;
    for (const JsonField& piece : step["single"].items()) {
      if (piece["Sequence"]) {
        ++texts;
        continue;
      }
      for (const JsonField& id : step["special_tokens"][piece["SpecialToken"]["id"].string()]["ids"].items()) {
        (texts == 0 ? before : frame.after).push_back(static_cast<int32_t>(id.integer_in(0, id_end - 1)));
      }
      if (before.size() + frame.before.size() + frame.after.size() > kMaxFrameTokens) {
        step["single"].reject(fmt::format("adds more than {} tokens; restore the model's own file", kMaxFrameTokens));
      }
    }
    if (texts != 1) step["single"].reject("must hold the text exactly once; restore the model's own file");
    frame.before.insert(frame.before.begin(), before.begin(), before.end());
  }
  return frame;
}

Tokenizer read_tokenizer(const std::filesystem::path& file) {
  const Json document = read_json(file);
  return Tokenizer(JsonField(document, file.string()));
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const JsonField& document)
      : bpe(document["model"]),
        normalizer(document["normalizer"]),
        pre_tokenizer(document["pre_tokenizer"]),
        decoder(document["decoder"]) {
    if (const JsonField list = document["added_tokens"]) read_added_tokens(list);
    frame = read_frame(document["post_processor"], size());
  }

  int32_t size() const { return std::max(bpe.vocabulary().id_end(), added.id_end()); }

  int32_t id_of(std::string_view token) const {
    const int32_t id = added.id_of(token);
    return id != kNoToken ? id : bpe.vocabulary().id_of(token);
  }

  /// Like the library, this numbers new tokens in order after the vocabulary, whatever their `id` says.
  void read_added_tokens(const JsonField& list) {
    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (const JsonField& entry : list.items()) {
      AddedToken token{.content = entry["content"].string(),
                       .single_word = entry["single_word"].boolean_or(false),
                       .lstrip = entry["lstrip"].boolean_or(false),
                       .rstrip = entry["rstrip"].boolean_or(false)};
      if (token.content.empty()) continue;
      token.id = id_of(token.content);
      if (token.id == kNoToken) token.id = std::max(bpe.vocabulary().count(), added.id_end());
      added.add(token.content, token.id);
      const bool is_special = entry["special"].boolean_or(false);
      if (is_special) special_ids.push_back(token.id);
      if (entry["normalized"].boolean_or(!is_special)) {
        const Range whole{0, narrow<uint32_t>(token.content.size())};
        const std::string spelling(normalizer.normalize(AlignedText(token.content, whole)).text());
        // Llama 2's </s> would be found only after a space. As in transformers 5, it is found anywhere.
        if (is_special && spelling != token.content && spelling.ends_with(token.content)) {
          prefixes_special_tokens = true;
        } else {
          token.content = spelling;
        }
        normalized_spellings.add(token.content, token.id);
        if (!token.content.empty()) normalized.push_back(std::move(token));
      } else {
        raw.push_back(std::move(token));
      }
    }
    std::ranges::sort(special_ids);
    raw_tokens = AddedTokens(std::move(raw));
    normalized_tokens = AddedTokens(std::move(normalized));
  }

  void encode_normalized(const AlignedText& text, Encoding& encoding) const {
    const std::vector<Segment> segments = normalized_tokens.split(text.text());
    const bool starts_with_bare_prefix = prefixes_special_tokens && segments.size() > 1 && segments[0].id == kNoToken &&
                                         text.source(segments[0].bytes).begin == text.source(segments[1].bytes).begin;
    for (const Segment segment : std::span(segments).subspan(starts_with_bare_prefix ? 1 : 0)) {
      if (segment.id != kNoToken) {
        const Range source = text.source(segment.bytes);
        encoding.ids.push_back(segment.id);
        encoding.spans.push_back({source.begin, source.end});
      } else {
        bpe.encode(pre_tokenizer.split(text.part(segment.bytes)), encoding);
      }
    }
  }

  Bpe bpe;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Decoder decoder;
  Vocabulary added;
  Vocabulary normalized_spellings;  ///< What such tokens matched, and so what they decode from.
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
  std::vector<int32_t> special_ids;  ///< Sorted.
  bool prefixes_special_tokens = false;
  TokenFrame frame;
};

Tokenizer::Tokenizer(const JsonField& document) : parts_(std::make_shared<Parts>(document)) {}

Tokenizer::Tokenizer(const std::filesystem::path& file) : Tokenizer(read_tokenizer(file)) {}

Encoding Tokenizer::encode(std::string_view text) const {
  Encoding whole;
  encode(text, [&](const Encoding& stretch) {
    whole.ids.insert(whole.ids.end(), stretch.ids.begin(), stretch.ids.end());
    whole.spans.insert(whole.spans.end(), stretch.spans.begin(), stretch.spans.end());
  });
  return whole;
}

void Tokenizer::encode(std::string_view text, const std::function<void(const Encoding&)>& receive) const {
  if (text.size() > kMaxTextBytes) refuse_length(kMaxTextBytes);
  if (!is_valid_utf8(text)) refuse("the text is not valid UTF-8; convert it");
  const auto encode_range = [&](Range bytes) {
    Encoding encoding;
    parts_->encode_normalized(parts_->normalizer.normalize(AlignedText(text, bytes)), encoding);
    return encoding;
  };
  for (const Segment segment : parts_->raw_tokens.split(text)) {
    if (segment.id != kNoToken) {
      receive({.ids = {segment.id}, .spans = {{segment.bytes.begin, segment.bytes.end}}});
    } else {
      encode_in_windows(text, segment.bytes, encode_range, receive);
    }
  }
}

const TokenFrame& Tokenizer::frame() const { return parts_->frame; }

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  std::vector<std::string> tokens;
  for (const int32_t id : ids) {
    std::string_view text = parts_->normalized_spellings.token(id);
    if (text.empty()) text = token(id);
    if (!text.empty() && !(skip_special_tokens && is_special(id))) tokens.emplace_back(text);
  }
  return parts_->decoder.decode(std::move(tokens));
}

std::optional<int32_t> Tokenizer::id_of(std::string_view token) const {
  const int32_t id = parts_->id_of(token);
  return id == kNoToken ? std::nullopt : std::optional(id);
}

std::string_view Tokenizer::token(int32_t id) const {
  const std::string_view added = parts_->added.token(id);
  return added.empty() ? parts_->bpe.vocabulary().token(id) : added;
}

bool Tokenizer::is_special(int32_t id) const { return std::ranges::binary_search(parts_->special_ids, id); }

std::vector<std::string> Tokenizer::special_tokens() const {
  std::vector<std::string> tokens;
  tokens.reserve(parts_->special_ids.size());
  for (const int32_t id : parts_->special_ids) tokens.emplace_back(token(id));
  return tokens;
}

bool Tokenizer::prefixes_special_tokens() const { return parts_->prefixes_special_tokens; }

int32_t Tokenizer::size() const { return parts_->size(); }

}  // namespace burnish
