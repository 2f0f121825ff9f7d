#include "core/error.h"

namespace burnish {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

Diagnostic diagnose(std::string_view message, fmt::format_args args, const Hints* hints) {
  // Formatting a start of the message tells where that point lies in the whole text.
  const auto length_of_first = [&](size_t count) { return fmt::vformat(message.substr(0, count), args).size(); };
  Diagnostic diagnostic{.problem = fmt::vformat(message, args)};
  std::string& text = diagnostic.problem;
  if (const size_t semicolon = message.rfind("; "); semicolon != kNowhere) {
    const size_t end = length_of_first(semicolon);
    diagnostic.remedy = text.substr(end + 2);
    text.resize(end);
  }
  if (const size_t colon = message.find(": "); colon < message.find_first_not_of("{}:0123456789")) {
    diagnostic.place = text.substr(0, length_of_first(colon));
    text.erase(0, diagnostic.place.size() + 2);
  }
  if (hints != nullptr) {
    diagnostic.code = hints->code;
    diagnostic.suggestions = hints->suggestions;
  }
  return diagnostic;
}

}  // namespace

void throw_input_error(fmt::string_view message, fmt::format_args args, const Hints* hints) {
  throw InputError(diagnose({message.data(), message.size()}, args, hints));
}

void throw_error(fmt::string_view message, fmt::format_args args, const Hints* hints) {
  throw Error(diagnose({message.data(), message.size()}, args, hints));
}

void refuse_at(std::string place, const Error& error) {
  Diagnostic diagnostic = error.diagnostic();
  diagnostic.problem = diagnostic.cause();
  diagnostic.place = std::move(place);
  throw InputError(std::move(diagnostic));
}

void refuse_value(std::string place, const std::string& key, std::string_view whole, std::string_view verdict,
                  ErrorCode code) {
  size_t end = verdict.size();
  bool is_quoted = false;
  for (size_t i = 0; i < verdict.size(); ++i) {
    if (verdict[i] == '`') is_quoted = !is_quoted;
    if (!is_quoted && verdict.substr(i).starts_with("; ")) end = i;
  }
  const std::string subject = key.empty() ? std::string(whole) : '`' + key + '`';
  throw InputError({.place = std::move(place),
                    .problem = fmt::format("{} {}", subject, verdict.substr(0, end)),
                    .remedy = std::string(end < verdict.size() ? verdict.substr(end + 2) : ""),
                    .code = code,
                    .key = key});
}

}  // namespace burnish
