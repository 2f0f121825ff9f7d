#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace burnish::tokenizer {
namespace {

constexpr uint64_t join(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

/// The model's vocabulary, once it is clear that the model is plain BPE.
JsonField vocabulary_of(const JsonField& model) {
  if (model["type"].string_or("BPE") != "BPE") reject_type(model, "BPE");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].string_or("").empty()) model[key].reject("is not supported; use a model whose tokenizer has none");
  }
  if (model["dropout"].number_or(0) != 0) model["dropout"].reject("is not supported; set it to null");
  return model["vocab"];
}

/// The two tokens of a merge, which is spelled "a b" or ["a", "b"].
std::optional<std::pair<std::string_view, std::string_view>> halves_of(const Json& merge) {
  if (const auto* text = merge.get_if<std::string>()) {
    const size_t space = text->find(' ');
    if (space == std::string::npos) return std::nullopt;
    return std::pair(std::string_view(*text).substr(0, space), std::string_view(*text).substr(space + 1));
  }
  const auto* list = merge.get_if<Json::Array>();
  if (list == nullptr || list->size() != 2) return std::nullopt;
  const auto* left = list->front().get_if<std::string>();
  const auto* right = list->back().get_if<std::string>();
  if (left == nullptr || right == nullptr) return std::nullopt;
  return std::pair<std::string_view, std::string_view>(*left, *right);
}

}  // namespace

Bpe::Bpe(const JsonField& model)
    : vocabulary_(vocabulary_of(model)),
      fuse_unknown_(model["fuse_unk"].boolean_or(false)),
      ignore_merges_(model["ignore_merges"].boolean_or(false)) {
  read_merges(model["merges"]);
  for (char32_t character = 0; character < kByteCharactersEnd; ++character) {
    character_ids_[character] = vocabulary_.id_of(to_utf8(character));
  }
  const bool falls_back = model["byte_fallback"].boolean_or(false);
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = falls_back ? vocabulary_.id_of(fmt::format("<0x{:02X}>", byte)) : kNoToken;
  }
  if (const JsonField unknown = model["unk_token"]) {
    unknown_id_ = vocabulary_.id_of(unknown.string());
    const bool is_needed = std::ranges::count(byte_ids_, kNoToken) > 0;
    if (unknown_id_ == kNoToken && is_needed)
      unknown.reject("is not in the vocabulary; add it there, or set it to null");
  }
}

void Bpe::read_merges(const JsonField& merges) {
  const auto* list = merges.json().get_if<Json::Array>();
  if (list == nullptr) merges.reject("must be a list of pairs of tokens");
  merges_.resize(std::bit_ceil(list->size() * 2 + 1));
  std::string joined;
  for (uint32_t rank = 0; rank < list->size(); ++rank) {
    const auto halves = halves_of((*list)[rank]);
    if (!halves)
      merges.reject(fmt::format("has an entry, number {}, that is not two tokens; restore the model's own file", rank));
    const auto id_of = [&](std::string_view token) {
      const int32_t id = vocabulary_.id_of(token);
      if (id == kNoToken)
        merges.reject(fmt::format("needs `{}`, which is not in the vocabulary; restore the model's own file", token));
      return id;
    };
    const uint64_t pair = join(id_of(halves->first), id_of(halves->second));
    joined.assign(halves->first).append(halves->second);
    merges_[slot_of(pair)] = {.pair = pair, .rank = rank, .result = id_of(joined)};
  }
}

size_t Bpe::slot_of(uint64_t pair) const {
  const size_t mask = merges_.size() - 1;
  size_t slot = (pair * 0x9e3779b97f4a7c15ULL >> 36) & mask;
  while (merges_[slot].pair != pair && merges_[slot].rank != kNone) slot = (slot + 1) & mask;
  return slot;
}

/// A character that the vocabulary lacks becomes its bytes, or else the unknown token. With neither it is left out, as
/// it was when the model was trained.
void Bpe::spell(std::string_view text, Range word, std::vector<Symbol>& symbols) const {
  symbols.clear();
  bool after_unknown = false;
  for (Range bytes{word.begin, word.begin}; bytes.end < word.end;) {
    bytes = {bytes.end, bytes.end + static_cast<uint32_t>(character_size(text[bytes.end]))};
    const std::string_view spelling = text.substr(bytes.begin, bytes.size());
    const char32_t character = character_at(text, bytes.begin);
    const int32_t id = character < kByteCharactersEnd ? character_ids_[character] : vocabulary_.id_of(spelling);
    const bool fuses = std::exchange(after_unknown, false) && fuse_unknown_;
    if (id != kNoToken) {
      symbols.push_back({.id = id, .bytes = bytes});
    } else if (std::ranges::all_of(spelling, [&](unsigned char byte) { return byte_ids_[byte] != kNoToken; })) {
      for (const unsigned char byte : spelling) symbols.push_back({.id = byte_ids_[byte], .bytes = bytes});
    } else if (unknown_id_ != kNoToken) {
      if (!fuses) symbols.push_back({.id = unknown_id_, .bytes = bytes});
      symbols.back().bytes.end = bytes.end;
      after_unknown = true;
    }
  }
}

/// `queue` is a heap of (rank, position). Entries are never removed early: one is stale if its symbol's rank changed.
void Bpe::merge(std::vector<Symbol>& symbols, std::vector<uint64_t>& queue) const {
  const auto link = [&](uint32_t left, uint32_t right) {
    Symbol& symbol = symbols[left];
    symbol.next = right;
    symbol.rank = kNone;
    if (right == kNone) return;
    symbols[right].previous = left;
    const Merge& found = merges_[slot_of(join(symbol.id, symbols[right].id))];
    if (found.rank == kNone) return;
    symbol.rank = found.rank;
    symbol.result = found.result;
    queue.push_back(join(found.rank, left));
    std::ranges::push_heap(queue, std::greater{});
  };
  for (uint32_t i = 1; i < symbols.size(); ++i) link(i - 1, i);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater{});
    const auto position = static_cast<uint32_t>(queue.back());
    const auto rank = static_cast<uint32_t>(queue.back() >> 32);
    queue.pop_back();
    Symbol& left = symbols[position];
    if (left.rank != rank) continue;
    Symbol& right = symbols[left.next];
    left.id = left.result;
    left.bytes.end = right.bytes.end;
    right.rank = kNone;
    link(position, right.next);
    if (left.previous != kNone) link(left.previous, position);
  }
}

void Bpe::encode(const Words& words, Encoding& encoding) const {
  const auto emit = [&](int32_t id, Range bytes) {
    const Range source = words.text.source(bytes);
    encoding.ids.push_back(id);
    encoding.spans.push_back({source.begin, source.end});
  };
  std::vector<Symbol> symbols;
  std::vector<uint64_t> queue;
  for (const Range word : words.ranges) {
    if (const int32_t id = ignore_merges_ ? vocabulary_.id_of(words.text.text(word)) : kNoToken; id != kNoToken) {
      emit(id, word);
      continue;
    }
    spell(words.text.text(), word, symbols);
    merge(symbols, queue);
    for (uint32_t i = 0; i < symbols.size(); i = symbols[i].next) emit(symbols[i].id, symbols[i].bytes);
  }
}

}  // namespace burnish::tokenizer
