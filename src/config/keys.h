#pragma once

#include <span>
#include <vector>

#include "config/key_effect.h"
#include "config/key_rules.h"

namespace burnish {

/// One top-level key.
struct Key : KeyOf<RunConfig> {
  KeyEffect effect{};

  /// One that is not honoured, and so has no effect.
  constexpr Key(const KeyFacts& facts, Reader reader) : KeyOf(facts, reader) {}

  constexpr Key(std::string_view name, ValueRule values, std::string_view fallback, std::string_view text,
                KeyEffect on_run, Reader reader = nullptr)
      : KeyOf(name, values, fallback, text, reader), effect(on_run) {}
};

std::span<const Key> key_table();

/// Null if there is none.
const Key* find_key(std::string_view name);

/// The rows of the table that are not honoured.
std::vector<Key> foreign_keys();

}  // namespace burnish
