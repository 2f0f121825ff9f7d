#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"

namespace burnish {

/// A value from a config file or the command line, and where the user wrote it. A scalar stays text until an accessor
/// gives it a type, so `2e-5` and "2e-5" are one number and `no` can be a word. Each accessor returns the value or
/// throws an InputError such as "run.yml:7: `lora_r` must be a whole number, but is `big`".
struct Setting {
  enum class Form : uint8_t { Empty, Scalar, List, Mapping };

  Form form = Form::Empty;
  std::string key;    ///< Its name in the mapping that holds it.
  std::string path;   ///< "datasets[0].type".
  std::string place;  ///< "run.yml:12" or "command line".
  std::string scalar;
  bool quoted = false;
  std::vector<Setting> children;

  /// Blank, null, or a list or mapping with nothing in it.
  bool is_unset() const { return form != Form::Scalar && children.empty(); }
  /// Unset, or false in any spelling.
  bool is_off() const;

  /// The member of this mapping, or null if it is absent or unset.
  const Setting* find(std::string_view name) const;

  bool boolean() const;
  int64_t integer() const;
  double number() const;
  int64_t integer_in(int64_t least, int64_t most) const;
  double number_in(double least, double most) const;
  double positive_number() const;
  /// A count such as `10GiB`, `1.5 GB` or `512MiB`. A bare number counts GiB, as in Axolotl.
  int64_t bytes() const;
  const std::string& text() const;
  /// The text, which must be one of `words`.
  const std::string& one_of(const std::vector<std::string_view>& words) const;
  /// A list of scalars, or a single scalar as a list of one.
  std::vector<std::string> texts() const;
  const std::vector<Setting>& items() const;
  const std::vector<Setting>& members() const;
  /// With the types that YAML gives to plain scalars.
  Json json() const;

  /// Throws "<place>: `<path>` <problem>".
  [[noreturn]] void reject(std::string_view problem) const;
  /// Rejects this member's key, and suggests the nearest of `known` if one is near.
  [[noreturn]] void reject_as_unknown(const std::vector<std::string_view>& known) const;
};

/// Replaces a leading `~` or `~/` by the home folder, as no shell does in a file, in quotes or after `=`.
std::string expand_home(const std::string& path);

/// The most similar of `known`, or nothing if `word` is no plausible slip for any.
std::string_view nearest_word(std::string_view word, const std::vector<std::string_view>& known);

}  // namespace burnish
