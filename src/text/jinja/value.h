#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "io/json.h"
#include "text/jinja/text.h"

namespace burnish::jinja {

struct Builtin;
struct Dict;
struct List;
struct Loop;
struct Namespace;
struct Scope;
struct Statement;
class Value;

/// What a missing variable or member gives. It prints as nothing, is false and empty, and any other use is an error.
struct Undefined {
  std::string_view name;
};

struct None {};

/// A global function, or a method with the value that it was taken from.
struct Function {
  const Builtin* builtin;
  const Value* subject = nullptr;
};

struct Macro {
  const Statement* definition;
  Scope* scope;
};

/// A Python value. It is a cheap handle to memory in a Workspace, the template's source or the caller's Json.
class Value {
 public:
  Value() : value_(Undefined{}) {}
  Value(Undefined value) : value_(value) {}
  Value(None value) : value_(value) {}
  Value(std::same_as<bool> auto value) : value_(value) {}
  Value(int64_t value) : value_(value) {}
  Value(size_t value) : value_(static_cast<int64_t>(value)) {}
  Value(double value) : value_(value) {}
  Value(const Text& value) : value_(value) {}
  Value(const List* value) : value_(value) {}
  Value(const Dict* value) : value_(value) {}
  Value(Namespace* value) : value_(value) {}
  Value(Loop* value) : value_(value) {}
  Value(Function value) : value_(value) {}
  Value(Macro value) : value_(value) {}

  template <typename T>
  const T* get_if() const {
    return std::get_if<T>(&value_);
  }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(value_);
  }
  bool is_missing() const { return is<Undefined>() || is<None>(); }

  // These are null or empty for a value of another type. As in Python, a bool is an integer and an integer a number.
  const Text* text() const { return get_if<Text>(); }
  const List* list() const { return is<const List*>() ? std::get<const List*>(value_) : nullptr; }
  const Dict* dict() const { return is<const Dict*>() ? std::get<const Dict*>(value_) : nullptr; }
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;

  // These refuse a value of another type.
  const Text& require_text() const;
  const Dict& require_dict() const;
  int64_t require_integer() const;
  double require_number() const;

  /// These give a default for an argument that is left out or None.
  int64_t integer_or(int64_t fallback) const { return is_missing() ? fallback : require_integer(); }
  std::optional<std::string_view> optional_text() const;

  bool is_true() const;

  /// "a string", "a list" and so on, for messages.
  std::string_view kind() const;

  /// Throws "cannot <action> a list", or "`x` is undefined".
  [[noreturn]] void reject(std::string_view action) const;

 private:
  std::variant<Undefined, None, bool, int64_t, double, Text, const List*, const Dict*, Namespace*, Loop*, Function,
               Macro>
      value_;
};

struct List {
  enum class Kind {
    List,
    Tuple,
    Generator  ///< From filters such as `map`. It is true even when empty, and has no length.
  };
  std::span<const Value> items;
  Kind kind = Kind::List;
  int depth = 1;
  Origin origin{};  ///< Of the punctuation and numbers, when the list is printed.
};

struct Member {
  Value key;
  Value value;
};

struct Dict {
  std::span<const Member> members;
  int depth = 1;
  Origin origin{};

  /// The member with this key, or null.
  const Value* find(Workspace& work, const Value& key) const;
  const Value* find(Workspace& work, std::string_view key) const;
};

/// The only value that can change. It is never compared or printed by its contents, so it may hold itself.
struct Namespace {
  std::span<Member> members;

  void set(Workspace& work, std::string_view name, const Value& value);
};

// These copy their items into the workspace. Of repeated keys, the first gives the place and the last the value.
Value make_list(Workspace& work, std::span<const Value> items, List::Kind kind = List::Kind::List, Origin origin = {});
Value make_dict(Workspace& work, std::span<const Member> members, Origin origin = {});

/// The strings are borrowed from `json`.
Value from_json(Workspace& work, const Json& json, Origin origin = {});

/// What `for` runs over: a list's items, a dict's keys or a string's characters.
std::span<const Value> items_of(Workspace& work, const Value& value);
/// A dict's (key, value) tuples.
Value pairs_of(Workspace& work, const Dict& dict);
size_t length_of(Workspace& work, const Value& value);

bool equal(Workspace& work, const Value& left, const Value& right);
bool less(Workspace& work, const Value& left, const Value& right);

}  // namespace burnish::jinja
