#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

// The syntax tree of a template.
namespace burnish::jinja {

/// Stands for the name of a variable: its index in Program::symbols.
using Symbol = uint32_t;

/// The variable `loop`.
inline constexpr Symbol kLoopSymbol = 0;

struct Expression {
  /// The comments give the operands.
  enum class Kind {
    Constant,     ///< None; the value is `constant`.
    String,       ///< None; the value is `text`.
    Variable,     ///< None; the name is `symbol` and `text`.
    Captured,     ///< None; the value is the output of the `set` or `filter` block that the expression belongs to.
    List,         ///< The items.
    Tuple,        ///< The items.
    Dict,         ///< Keys and values in turn.
    Attribute,    ///< The subject; the attribute is `text`.
    Item,         ///< The subject and the key.
    Slice,        ///< The subject, start, stop and step.
    Call,         ///< The function, then the arguments.
    Builtin,      ///< The subject, then the arguments of the filter or test `builtin`, which is called `text`.
    Not,          ///< One.
    And,          ///< Two.
    Or,           ///< Two.
    Binary,       ///< Two, with one operator.
    Comparisons,  ///< Two or more, with an operator between each pair: `a < b <= c`.
    Conditional,  ///< The value if true, the condition, and the value if false.
  };

  Kind kind = Kind::Constant;
  int line = 0;
  int height = 1;
  std::vector<Expression> operands{};
  std::vector<Operator> operators{};
  std::vector<std::string> labels{};  ///< For each argument its name, "*" or "**" if it is spread, or else nothing.
  std::string text{};
  Symbol symbol = 0;
  Value constant{};
  const Builtin* builtin = nullptr;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind {
    Print,  ///< Writes expressions[0]. Text outside tags is a Print of a String.
    If,     ///< Runs the block of the first true expression. One block more than there are expressions is the `else`.
    For,    ///< `for target in expressions[0] if expressions[1]`; the blocks are the body and the `else`.
    Set,    ///< `set target = expressions[0]`.
    Macro,  ///< Binds `target`. The expressions are the parameters' defaults, Undefined where there is none.
    Scope,  ///< Runs a block with variables of its own: the `generation` tag.
    Break,
    Continue,
  };

  Kind kind = Kind::Print;
  int line = 0;
  Expression target{};  ///< A Variable, a Tuple of targets, or an Attribute of a namespace.
  std::vector<Expression> expressions{};
  std::vector<Block> blocks{};  ///< In a Print or a Set, the block whose output is Captured.
  std::vector<Expression> parameters{};
};

struct Program {
  Block body;
  std::vector<std::string> symbols;
};

}  // namespace burnish::jinja
