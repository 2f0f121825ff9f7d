#include "generate/page_pool.h"

#include <algorithm>

namespace burnish {

using op::kPageTokens;

PagePool::PagePool(int64_t pages) : pages_(pages) {
  for (int32_t page = 0; page < pages; ++page) pages_[page].in_free = free_.insert(free_.end(), page);
}

PagePool::Key PagePool::key_of(Prefix before, std::span<const int32_t> tokens, const Images& images, size_t page) {
  Key key{before};
  std::ranges::copy(tokens.subspan(page * kPageTokens, kPageTokens), key.tokens.begin());
  const auto page_of = [](const PlacedImage& image) { return static_cast<size_t>(image.first / kPageTokens); };
  for (const PlacedImage& image : std::ranges::equal_range(images.all, page, {}, page_of))
    key.images.emplace_back(image.key, image.first, image.grid.rows, image.grid.columns);
  return key;
}

std::vector<PagePool::Published> PagePool::find(Prefix root, std::span<const int32_t> tokens,
                                                const Images& images) const {
  std::vector<Published> found;
  while (found.size() < tokens.size() / kPageTokens) {
    const auto entry =
        directory_.find(key_of(found.empty() ? root : found.back().prefix, tokens, images, found.size()));
    if (entry == directory_.end()) break;
    found.push_back(entry->second);
  }
  return found;
}

int64_t PagePool::free_beside(std::span<const Published> shared) const {
  return std::ssize(free_) - std::ranges::count(shared, 0, [&](Published one) { return pages_[one.page].holders; });
}

void PagePool::hold(int32_t page, Chain& chain) {
  if (pages_[page].holders++ == 0) free_.erase(pages_[page].in_free);
  chain.pages.push_back(page);
}

PagePool::Chain PagePool::share(Prefix root, std::span<const Published> found) {
  Chain chain{.full = found.size(), .prefix = found.empty() ? root : found.back().prefix};
  for (const Published& one : found) hold(one.page, chain);
  return chain;
}

bool PagePool::grow(Chain& chain, int64_t tokens) {
  while (std::ssize(chain.pages) * kPageTokens < tokens) {
    if (free_.empty()) return false;
    if (const auto entry = std::exchange(pages_[free_.front()].entry, std::nullopt)) directory_.erase(*entry);
    hold(free_.front(), chain);
  }
  return true;
}

// If another text has published the same, this one keeps its own page, but goes on under the other's prefix.
void PagePool::publish(Chain& chain, std::span<const int32_t> tokens, const Images& images) {
  for (; chain.full < tokens.size() / kPageTokens; ++chain.full) {
    const int32_t page = chain.pages[chain.full];
    const auto [entry, is_new] =
        directory_.try_emplace(key_of(chain.prefix, tokens, images, chain.full), Published{page, next_prefix_++});
    if (is_new) pages_[page].entry = entry;
    chain.prefix = entry->second.prefix;
  }
}

// The last page goes first, since it is of no use without the others.
void PagePool::release(Chain& chain) {
  for (; !chain.pages.empty(); chain.pages.pop_back()) {
    Page& page = pages_[chain.pages.back()];
    if (--page.holders == 0) page.in_free = free_.insert(page.entry ? free_.end() : free_.begin(), chain.pages.back());
  }
  chain = {};
}

}  // namespace burnish
