#include "text/jinja/template.h"

#include <utility>

#include "core/error.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace burnish::jinja {

Template::Template(std::string_view source, std::string name)
    : name_(std::move(name)), program_(parse(source, name_)) {}

Text Template::render(Workspace& work, const Dict& variables) const {
  Interpreter interpreter(program_, work, variables);
  try {
    return interpreter.run();
  } catch (const InputError& error) {
    refuse_at(fmt::format("{}:{}", name_, interpreter.line()), error);
  }
}

}  // namespace burnish::jinja
