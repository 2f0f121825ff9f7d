#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/syntax.h"

namespace burnish::jinja {

struct Binding {
  Symbol symbol;
  Value value;
  Binding* next;
};

/// The variables of the template, of one iteration of a loop or of one call of a macro. `if` has none of its own.
struct Scope {
  Scope* parent = nullptr;
  Binding* bindings = nullptr;
};

/// A `for` in progress, and the value of `loop`. As in Jinja, its condition is tested only as far as needed.
struct Loop {
  const Statement* statement;
  Scope* scope;                  ///< The one around the loop.
  std::span<const Value> items;  ///< Those that have met the condition.
  std::span<const Value> untested{};
  Value* room = nullptr;  ///< Where `items` grows, if there is a condition.
  size_t index = 0;
};

/// Runs a program once. Errors are InputErrors without a place; line() gives it.
class Interpreter {
 public:
  Interpreter(const Program& program, Workspace& work, const Dict& variables);

  Text run();
  int line() const { return line_; }

 private:
  enum class Flow { Normal, Break, Continue };
  class Frame;

  // In execution.cpp.
  Flow execute(const Block& block, Scope& scope, TextBuilder& out);
  Flow execute(const Statement& statement, Scope& scope, TextBuilder& out);
  Flow execute_for(const Statement& statement, Scope& scope, TextBuilder& out);
  Value value_of(const Statement& statement, Scope& scope);
  bool has_item(Loop& loop, size_t index);
  Value loop_attribute(Loop& loop, std::string_view name);
  Value call_macro(const Macro& macro, const Call& call);
  void assign(const Expression& target, const Value& value, Scope& scope);
  void bind(Symbol symbol, const Value& value, Scope& scope);
  Scope& inner_scope(Scope& parent) { return *work_.make(Scope{.parent = &parent}); }

  // In evaluation.cpp.
  Value evaluate(const Expression& expression, Scope& scope);
  Value evaluate_from_first(const Expression& expression, const Value& first, Scope& scope);
  std::span<const Value> evaluate_all(std::span<const Expression> expressions, Scope& scope);
  Value look_up(Symbol symbol, const Scope& scope);
  Value evaluate_dict(const Expression& expression, Scope& scope);
  Value evaluate_item(const Expression& expression, const Value& subject, Scope& scope);
  Value evaluate_call(const Expression& expression, const Value& first, Scope& scope);
  bool evaluate_comparisons(const Expression& expression, Value left, Scope& scope);

  const Program& program_;
  Workspace& work_;
  const Dict& variables_;
  Text captured_;
  const Expression* counter_ = nullptr;  ///< The target of the innermost loop, if its items are integers.
  int line_ = 1;
  int depth_ = 0;
};

/// Counts one expression or statement against the limits on work and depth while it lives.
class Interpreter::Frame {
 public:
  Frame(Interpreter& interpreter, int line) : depth_(interpreter.depth_) {
    interpreter.line_ = line;
    interpreter.work_.charge();
    if (++depth_ > kMaxCallDepth) refuse_depth();
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { --depth_; }

 private:
  [[noreturn]] static void refuse_depth();

  int& depth_;
};

/// The origin for the text that a template writes about `item`, if that is a message: a dict with a `role`, be it the
/// caller's or one that the template has built from the caller's.
std::optional<Origin> author_for(Workspace& work, const Value& item);

}  // namespace burnish::jinja
