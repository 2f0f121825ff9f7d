#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "core/image.h"
#include "ops/generation_ops.h"

namespace burnish {

/// Hands out the pages of a cache. A full page is published under its tokens and images and all those before them, and
/// any text that starts the same way shares it. It can still be found after its last text has ended, until its room is
/// needed.
class PagePool {
 public:
  /// Stands for all of a text up to the end of a page. Values below kRoots stand for empty texts of different kinds.
  using Prefix = uint64_t;
  static constexpr Prefix kRoots = 2;

  struct Published {
    int32_t page = 0;
    Prefix prefix = 0;
  };

  /// One text's pages.
  struct Chain {
    std::vector<int32_t> pages;
    size_t full = 0;    ///< So many of them have been shared or offered.
    Prefix prefix = 0;  ///< At the end of those.
  };

  explicit PagePool(int64_t pages);

  /// The published pages with which `tokens` start.
  std::vector<Published> find(Prefix root, std::span<const int32_t> tokens, const Images& images) const;

  /// The pages that no text would hold if these were shared.
  int64_t free_beside(std::span<const Published> shared) const;

  Chain share(Prefix root, std::span<const Published> found);
  /// Adds pages until the chain can hold so many tokens. False if there are too few.
  bool grow(Chain& chain, int64_t tokens);
  /// Offers the pages that these tokens, whose keys and values are in them, have filled.
  void publish(Chain& chain, std::span<const int32_t> tokens, const Images& images);
  void release(Chain& chain);

 private:
  /// The images are those that start in the page, each with its position, rows and columns.
  struct Key {
    Prefix before = 0;
    std::array<int32_t, op::kPageTokens> tokens{};
    std::vector<std::tuple<ImageKey, int64_t, int32_t, int32_t>> images{};

    auto operator<=>(const Key&) const = default;
  };
  using Directory = std::map<Key, Published>;

  struct Page {
    int64_t holders = 0;
    std::optional<Directory::iterator> entry;
    std::list<int32_t>::iterator in_free;
  };

  static Key key_of(Prefix before, std::span<const int32_t> tokens, const Images& images, size_t page);
  void hold(int32_t page, Chain& chain);

  std::vector<Page> pages_;
  std::list<int32_t> free_;  ///< The first is taken first: those that nobody can find, and then the longest unused.
  Directory directory_;
  Prefix next_prefix_ = kRoots;
};

}  // namespace burnish
