// The interpreter's statements.

#include <memory>
#include <utility>
#include <vector>

#include "core/error.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/printing.h"

namespace burnish::jinja {
namespace {

/// The origin of the first thing in `value` that a message supplied.
Origin first_supplied(Workspace& work, const Value& value) {
  work.charge();
  if (const Text* text = value.text()) {
    work.charge_bytes(text->size());
    for (size_t at = 0; at < text->size(); ++at) {
      if (text->origin(at).kind() != Origin::Kind::Template) return text->origin(at);
    }
  } else if (const List* list = value.list()) {
    for (const Value& item : list->items) {
      if (const Origin origin = first_supplied(work, item); origin.has_message()) return origin;
    }
  } else if (const Dict* dict = value.dict()) {
    if (dict->origin.has_message()) return dict->origin;
    for (const Member& member : dict->members) {
      if (const Origin origin = first_supplied(work, member.value); origin.has_message()) return origin;
    }
  }
  return {};
}

}  // namespace

std::optional<Origin> author_for(Workspace& work, const Value& item) {
  if (item.dict() == nullptr || item.dict()->find(work, "role") == nullptr) return std::nullopt;
  const Origin supplied = first_supplied(work, item);
  return supplied.has_message() ? Origin(Origin::Kind::Template, supplied.message()) : Origin();
}

void Interpreter::Frame::refuse_depth() {
  refuse("macros and blocks are more than {} levels deep; check for a macro that calls itself without end",
         kMaxCallDepth);
}

Interpreter::Interpreter(const Program& program, Workspace& work, const Dict& variables)
    : program_(program), work_(work), variables_(variables) {}

Text Interpreter::run() {
  TextBuilder out(work_);
  execute(program_.body, *work_.make(Scope{}), out);
  return out.text();
}

Interpreter::Flow Interpreter::execute(const Block& block, Scope& scope, TextBuilder& out) {
  for (const Statement& statement : block) {
    if (const Flow flow = execute(statement, scope, out); flow != Flow::Normal) return flow;
  }
  return Flow::Normal;
}

Interpreter::Flow Interpreter::execute(const Statement& statement, Scope& scope, TextBuilder& out) {
  const Frame frame(*this, statement.line);
  switch (statement.kind) {
    case Statement::Kind::Print:
      out.write(to_text(work_, value_of(statement, scope)));
      break;
    case Statement::Kind::If:
      for (size_t branch = 0; branch < statement.blocks.size(); ++branch) {
        if (branch == statement.expressions.size() || evaluate(statement.expressions[branch], scope).is_true()) {
          return execute(statement.blocks[branch], scope, out);
        }
      }
      break;
    case Statement::Kind::For:
      return execute_for(statement, scope, out);
    case Statement::Kind::Set:
      assign(statement.target, value_of(statement, scope), scope);
      break;
    case Statement::Kind::Macro:
      assign(statement.target, Macro{.definition = &statement, .scope = &scope}, scope);
      break;
    case Statement::Kind::Scope:
      return execute(statement.blocks[0], inner_scope(scope), out);
    case Statement::Kind::Break:
      return Flow::Break;
    case Statement::Kind::Continue:
      return Flow::Continue;
  }
  return Flow::Normal;
}

Value Interpreter::value_of(const Statement& statement, Scope& scope) {
  if (!statement.blocks.empty()) {
    TextBuilder out(work_);
    execute(statement.blocks[0], inner_scope(scope), out);
    captured_ = out.text();  // It is the first thing that the expression evaluates.
  }
  return evaluate(statement.expressions[0], scope);
}

Interpreter::Flow Interpreter::execute_for(const Statement& statement, Scope& scope, TextBuilder& out) {
  const std::span<const Value> items = items_of(work_, evaluate(statement.expressions[0], scope));
  Loop& loop = *work_.make(Loop{.statement = &statement, .scope = &scope, .items = items});
  if (statement.expressions.size() > 1) {
    loop.untested = std::exchange(loop.items, {});
    loop.room = work_.allocate<Value>(items.size());
  }
  if (!has_item(loop, 0) && statement.blocks.size() > 1) return execute(statement.blocks[1], inner_scope(scope), out);

  const Origin outer_author = work_.author();
  const Expression* outer_counter = counter_;
  for (; has_item(loop, loop.index); ++loop.index) {
    work_.charge();
    const Value& item = loop.items[loop.index];
    Scope& iteration = inner_scope(scope);
    bind(kLoopSymbol, &loop, iteration);
    assign(statement.target, item, iteration);
    work_.set_author(author_for(work_, item).value_or(outer_author));
    counter_ = item.is<int64_t>() ? &statement.target : nullptr;
    if (execute(statement.blocks[0], iteration, out) == Flow::Break) break;
  }
  work_.set_author(outer_author);
  counter_ = outer_counter;
  return Flow::Normal;
}

bool Interpreter::has_item(Loop& loop, size_t index) {
  while (index >= loop.items.size() && !loop.untested.empty()) {
    const Value& item = loop.untested.front();
    loop.untested = loop.untested.subspan(1);
    Scope& scope = inner_scope(*loop.scope);
    assign(loop.statement->target, item, scope);
    if (evaluate(loop.statement->expressions[1], scope).is_true()) {
      std::construct_at(loop.room + loop.items.size(), item);
      loop.items = {loop.room, loop.items.size() + 1};
    }
  }
  return index < loop.items.size();
}

Value Interpreter::loop_attribute(Loop& loop, std::string_view name) {
  if (name == "index0") return loop.index;
  if (name == "index") return loop.index + 1;
  if (name == "first") return loop.index == 0;
  if (name == "last") return !has_item(loop, loop.index + 1);
  if (name == "previtem" && loop.index > 0) return loop.items[loop.index - 1];
  if (name == "nextitem" && has_item(loop, loop.index + 1)) return loop.items[loop.index + 1];
  if (name == "depth" || name == "depth0") return size_t{name == "depth" ? 1U : 0U};
  if (name != "length" && name != "revindex" && name != "revindex0") return Undefined{name};
  has_item(loop, loop.items.size() + loop.untested.size());
  if (name == "length") return loop.items.size();
  return loop.items.size() - loop.index - (name == "revindex0" ? 1 : 0);
}

Value Interpreter::call_macro(const Macro& macro, const Call& call) {
  const Statement& definition = *macro.definition;
  std::vector<std::string_view> names;
  names.reserve(definition.parameters.size());
  for (const Expression& parameter : definition.parameters) names.emplace_back(parameter.text);
  std::vector<Value> values(names.size());
  call.bind_into(values, names);

  Scope& scope = inner_scope(*macro.scope);
  const Dict keywords{.members = call.keywords};
  for (size_t index = 0; index < names.size(); ++index) {
    const bool is_given = index < call.positional.size() || keywords.find(work_, names[index]) != nullptr;
    bind(definition.parameters[index].symbol, is_given ? values[index] : evaluate(definition.expressions[index], scope),
         scope);
  }
  const Expression* outer_counter = std::exchange(counter_, nullptr);
  TextBuilder out(work_);
  execute(definition.blocks[0], scope, out);
  counter_ = outer_counter;
  return out.text();
}

void Interpreter::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.kind == Expression::Kind::Variable) return bind(target.symbol, value, scope);
  if (target.kind == Expression::Kind::Tuple) {
    const std::span<const Value> items = items_of(work_, value);
    if (items.size() != target.operands.size()) {
      refuse("cannot unpack {} values into {} variables", items.size(), target.operands.size());
    }
    for (size_t index = 0; index < items.size(); ++index) assign(target.operands[index], items[index], scope);
    return;
  }
  const Value owner = evaluate(target.operands[0], scope);
  if (!owner.is<Namespace*>()) owner.reject("set an attribute of");
  (*owner.get_if<Namespace*>())->set(work_, target.text, value);
}

void Interpreter::bind(Symbol symbol, const Value& value, Scope& scope) {
  for (Binding* binding = scope.bindings; binding != nullptr; binding = binding->next) {
    work_.charge();
    if (binding->symbol == symbol) {
      binding->value = value;
      return;
    }
  }
  scope.bindings = work_.make(Binding{.symbol = symbol, .value = value, .next = scope.bindings});
}

}  // namespace burnish::jinja
