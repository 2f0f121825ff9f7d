#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace burnish {

/// The failures that a program may want to tell apart.
enum class ErrorCode : uint8_t {
  Other,
  UnknownKey,
  MissingValue,     ///< A key of the config, or a column of a row, is not there.
  NullValue,        ///< A value in a JSON file or a row is null, and must not be.
  WrongType,        ///< Such a value is of another type than it must be.
  BadValue,         ///< Any other fault of one value.
  RejectedChat,     ///< The chat template raised an exception of its own.
  DoesNotFit,       ///< No plan stays within the memory limit.
  AmbiguousResult,  ///< A command could mean several sets of weights. The suggestions name them.
  DamagedFiles,
  RunChanged,  ///< A checkpoint is of another run than the config describes.
  Diverged,    ///< Training stopped because its loss was too high or not finite.
};

/// An option that would help. Each front end spells it as its users type it.
struct SuggestedOption {
  std::string option;     ///< A config key or an option of the command, with underscores.
  std::string value{};    ///< Empty to turn a flag on.
  std::string purpose{};  ///< With one, the suggestion is a line in a list of choices. Without, it ends the remedy.
};

struct Diagnostic {
  std::string place{};  ///< Such as "run.yml:7". It may be empty, as may the remedy.
  std::string problem;
  std::string remedy{};
  ErrorCode code = ErrorCode::Other;
  std::string key{};  ///< The key or column, such as "datasets[0].type", if one value is at fault.
  std::vector<SuggestedOption> suggestions{};

  using Spelling = std::string (*)(const SuggestedOption&);

  static std::string as_yaml(const SuggestedOption& one) {
    return '`' + one.option + ": " + (one.value.empty() ? "true" : one.value) + '`';
  }

  /// "<place>: <problem>".
  std::string cause() const { return place.empty() ? problem : place + ": " + problem; }

  /// The cause, and after a semicolon the remedy and the suggestions.
  std::string text(Spelling spell = as_yaml) const {
    std::string all = remedy.empty() ? cause() : cause() + "; " + remedy;
    for (const SuggestedOption& one : suggestions)
      all += one.purpose.empty() ? ' ' + spell(one) : "\n  " + spell(one) + " for " + one.purpose;
    return all;
  }
};

/// Anything that stops a command. The program exits with status 1.
class Error : public std::runtime_error {
 public:
  explicit Error(Diagnostic diagnostic) : std::runtime_error(diagnostic.text()), diagnostic_(std::move(diagnostic)) {}
  explicit Error(const std::string& problem) : Error(Diagnostic{.problem = problem}) {}

  const Diagnostic& diagnostic() const { return diagnostic_; }

 private:
  Diagnostic diagnostic_;
};

/// The user's config, data or model is wrong, and the message says where and what to do. The program exits with
/// status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace burnish
