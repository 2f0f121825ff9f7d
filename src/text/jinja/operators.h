#pragma once

#include "text/jinja/value.h"

namespace burnish::jinja {

enum class Operator {
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Remainder,
  Power,
  Concatenate,
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Greater,
  GreaterOrEqual,
  In,
  NotIn,
};

/// `left <operation> right` as in Python, except that an integer beyond 64 bits is refused.
Value apply(Workspace& work, Operator operation, const Value& left, const Value& right);

}  // namespace burnish::jinja
