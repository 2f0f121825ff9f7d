#pragma once

#include <string>
#include <string_view>

#include "text/jinja/syntax.h"

namespace burnish::jinja {

/// A parsed Jinja template with the settings and additions of transformers. Rendering changes nothing in it.
class Template {
 public:
  /// Errors here and in `render` are InputErrors that start with "<name>:<line>: ".
  Template(std::string_view source, std::string name);

  /// The result borrows from the workspace.
  Text render(Workspace& work, const Dict& variables) const;

 private:
  std::string name_;
  Program program_;
};

}  // namespace burnish::jinja
