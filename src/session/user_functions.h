#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>

#include "burnish/error.h"
#include "burnish/observer.h"
#include "io/json.h"

namespace burnish {

/// A reward, a transform or a tool has failed. The weights are as sound as they were.
class FunctionError : public InputError {
 public:
  using InputError::InputError;
};

/// The Python functions that a config names. If the observer does not run them, a child process does, which starts when
/// it is first needed. python/burnish/_functions.py is the other side of both.
class UserFunctions {
 public:
  /// A call may take so many `seconds`. The observer must outlive this.
  UserFunctions(Observer& observer, double seconds);
  ~UserFunctions();

  /// Refuses, at `place`, a function that cannot be imported.
  void load(const std::string& name, const std::string& place);

  /// Returns the reply. If the functions raise, hang or end their process, that has a `problem`, such as "raised
  /// KeyError at rewards.py:3 ('answer')".
  Json call(std::string_view kind, std::span<const std::string> names, Json request = {});

 private:
  class Child;

  Json ask(std::string_view kind, std::span<const std::string> names, Json request, double seconds);
  /// The reply to the request to import it.
  Json import_once(const std::string& name);

  Observer& observer_;
  double seconds_;
  std::unique_ptr<Child> child_;
  std::set<std::string> loaded_;
};

}  // namespace burnish
