#include <ctime>
#include <string>
#include <vector>

#include "core/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"

namespace burnish::jinja {
namespace {

/// The limit of Jinja's sandbox.
constexpr size_t kMaxRange = 100'000;

Value range(const Value& /*subject*/, const Call& call) {
  const auto [first, second, third] = call.bind("start", "stop", "step");
  const bool has_start = call.positional.size() > 1;
  const int64_t stop = (has_start ? second : first).require_integer();
  const int64_t step = third.integer_or(1);
  if (step == 0) refuse("the step of `range` cannot be 0");
  std::vector<Value> items;
  for (int64_t next = has_start ? first.require_integer() : 0; step > 0 ? next < stop : next > stop;) {
    if (items.size() == kMaxRange) refuse("`range` gives more than {} items", kMaxRange);
    items.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return make_list(call.work, items);
}

Value dict(const Value& /*subject*/, const Call& call) {
  if (call.positional.size() > 1) refuse("`{}` takes at most one argument without a name", call.name);
  std::vector<Member> members;
  for (const Value& source : call.positional) {
    const Value pairs = source.dict() != nullptr ? pairs_of(call.work, *source.dict()) : source;
    for (const Value& item : items_of(call.work, pairs)) {
      const std::span<const Value> pair = items_of(call.work, item);
      if (pair.size() != 2) refuse("`{}` needs pairs of a key and a value", call.name);
      members.push_back({.key = pair[0], .value = pair[1]});
    }
  }
  members.insert(members.end(), call.keywords.begin(), call.keywords.end());
  return make_dict(call.work, members);
}

Value make_namespace(const Value& subject, const Call& call) {
  return call.work.make(Namespace{.members = call.work.copy(dict(subject, call).dict()->members)});
}

Value raise_exception(const Value& /*subject*/, const Call& call) {
  const auto [message] = call.bind("message");
  refuse({ErrorCode::RejectedChat}, "the template rejects this chat: {:.1000}", to_text(call.work, message).view());
}

Value strftime_now(const Value& /*subject*/, const Call& call) {
  // The extra character tells an empty result from one that does not fit.
  const std::string format = std::string(call.bind("format")[0].require_text().view()) + ' ';
  call.work.charge(format.size() + 32);
  if (format.find('\0') != std::string::npos) refuse("the format of `strftime_now` holds a NUL character");
  const std::time_t time = call.work.time();
  std::tm calendar{};
  if (gmtime_r(&time, &calendar) == nullptr) refuse("the time {} is out of range", time);
  std::array<char, 1024> printed{};
  const size_t size = std::strftime(printed.data(), printed.size(), format.c_str(), &calendar);
  if (size == 0) refuse("`strftime_now` gives more than {} bytes", printed.size());
  TextBuilder out(call.work);
  out.append({printed.data(), size - 1});
  return out.text();
}

constexpr auto kFunctions = std::to_array<Builtin>({
    {"dict", dict},
    {"namespace", make_namespace},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
});

}  // namespace

std::span<const Builtin> global_functions() { return kFunctions; }

}  // namespace burnish::jinja
