#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "burnish/error.h"
#include "burnish/observer.h"
#include "io/json.h"

namespace burnish {

/// A reward, a transform or a tool has failed. The weights are as sound as they were.
class FunctionError : public InputError {
 public:
  using InputError::InputError;

  /// If set, it gives a more exact message. It calls the function again, and so may take long. All ranks must call it.
  std::function<std::string()> investigate{};

  std::string exact_message() const { return investigate ? investigate() : what(); }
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

  /// This is asked while a call to the child process is slow. If it says so, the call ends, and its reply is
  /// `cut_short`, with a `problem`.
  void give_up_when(std::function<bool()> gives_up) { gives_up_ = std::move(gives_up); }
  double seconds() const { return seconds_; }

 private:
  class Child;

  Json ask(std::string_view kind, std::span<const std::string> names, Json request, double seconds);
  /// The reply to the request to import it.
  Json import_once(const std::string& name);

  Observer& observer_;
  double seconds_;
  std::function<bool()> gives_up_;
  std::unique_ptr<Child> child_;
  std::set<std::string> loaded_;
};

}  // namespace burnish
