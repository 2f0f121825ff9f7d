#include "text/tokenizer/vocabulary.h"

#include <bit>
#include <utility>

#include "core/error.h"

namespace burnish::tokenizer {
namespace {

/// Sixteen times the largest real vocabulary. It bounds the memory that one damaged id can claim.
constexpr int64_t kMaxId = 1 << 22;

}  // namespace

Vocabulary::Vocabulary(const JsonField& entries) {
  const auto* members = entries.json().get_if<Json::Object>();
  if (members == nullptr) entries.reject("must be an object that gives each token's id");
  slots_.resize(std::bit_ceil(members->size() * 2 + 2));
  for (const auto& [text, value] : *members) {
    const auto* id = value.get_if<int64_t>();
    if (id == nullptr || *id < 0 || *id > kMaxId)
      entries[text].reject(fmt::format("must be an id from 0 to {}", kMaxId));
    add(text, static_cast<int32_t>(*id));
  }
}

void Vocabulary::add(std::string_view token, int32_t id) {
  if (static_cast<size_t>(count_) * 2 >= slots_.size()) {
    for (const Entry& entry : std::exchange(slots_, std::vector<Entry>(slots_.size() * 2))) {
      if (entry.id != kNoToken) slots_[slot_of(text_of(entry))] = entry;
    }
  }
  Entry& entry = slots_[slot_of(token)];
  if (entry.id == kNoToken) ++count_;
  entry = {.offset = narrow<uint32_t>(texts_.size()), .size = narrow<uint32_t>(token.size()), .id = id};
  texts_ += token;
  if (id >= id_end()) by_id_.resize(static_cast<size_t>(id) + 1);
  by_id_[id] = entry;
}

size_t Vocabulary::slot_of(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(token)&mask;
  while (slots_[slot].id != kNoToken && text_of(slots_[slot]) != token) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace burnish::tokenizer
