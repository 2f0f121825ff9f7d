// Ollama's `json` sorts keys, leaves out spaces and escapes <, > and &. So the template joins each object itself, a
// member at a time, and a part of it then goes over those bytes to write them as Python does.
#include "weights/gguf/tool_template.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include <fmt/format.h>

namespace burnish::gguf {
namespace {

constexpr std::string_view kPartNames[] = {"start", "question", "answer", "name", "arguments", "result", "end"};

std::string_view name_of(Part part) { return kPartNames[static_cast<size_t>(part)]; }

std::string constant(std::string_view text) { return Json(text).dump(); }

/// Puts each action on a line of its own, and has it swallow the white space before it.
class GoWriter {
 public:
  void line(std::string_view action) { text_ += fmt::format("\n{:{}}{{{{- {} }}}}", "", 2 * depth_, action); }
  void open(std::string_view action) {
    line(action);
    ++depth_;
  }
  /// For an `else`.
  void reopen(std::string_view action) {
    --depth_;
    open(action);
  }
  void close() {
    --depth_;
    line("end");
  }
  void append(std::string_view plain) { text_ += plain; }

  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  int depth_ = 0;
};

class ToolTemplate : GoWriter {
 public:
  ToolTemplate(const ToolTurns& turns, const ToolSpelling& spelling) : turns_(turns), spelling_(spelling) {}

  std::string write() {
    append("{{/* Ollama looks here for the text that starts a call. */}}");
    open("if and false .ToolCalls");
    append(turns_.call_tag);
    close();
    write_messages();
    define_tools();
    define_arguments();
    for (const JsonIndent indent : std::set{turns_.tool_indent, turns_.argument_indent}) define_json(indent);
    return take();
  }

 private:
  void write_messages() {
    line("$last := \"start\"");
    open("range .Messages");
    open("if eq .Role \"user\"");
    write_part(Part::Question, ".Content");
    reopen("else if eq .Role \"tool\"");
    write_part(Part::Result, turns_.quotes_results ? as_json(turns_.argument_indent, "json .Content") : ".Content");
    reopen("else if eq .Role \"assistant\"");
    open(turns_.drops_text_before_calls ? "if not .ToolCalls" : "if or .Content (not .ToolCalls)");
    write_part(Part::Answer, ".Content");
    close();
    open("range .ToolCalls");
    write_part(Part::Name, ".Function.Name");
    write_gap(Part::Name, Part::Arguments);
    line("template \"arguments\" .Function");
    line("$last = \"arguments\"");
    close();
    close();
    close();
    write_gaps_to(Part::End);
  }

  void write_part(Part part, std::string_view action) {
    write_gaps_to(part);
    line(action);
    line(fmt::format("$last = \"{}\"", name_of(part)));
  }

  /// A chat that Ollama has cut short may start anywhere. Such a chat, and one that ends in an answer, get an empty
  /// question, or take a result for one.
  std::optional<std::string> gap_at(const Joint& joint) const {
    if (const auto found = turns_.gaps.find(joint); found != turns_.gaps.end()) return found->second;
    if (joint.from != Part::Start && (joint.from != Part::Answer || joint.to != Part::End)) return std::nullopt;
    const std::string& before = turns_.gaps.at({joint.from, Part::Question, joint.has_tools, joint.has_system});
    const auto after = turns_.gaps.find({Part::Question, joint.to, joint.has_tools, joint.has_system});
    return after == turns_.gaps.end() ? before : before + after->second;
  }

  void write_gaps_to(Part to) {
    for (const Part from : {Part::Start, Part::Question, Part::Answer, Part::Arguments, Part::Result}) {
      if (from == Part::Start) {
        open("if eq $last \"start\"");
      } else if (gap_at({from, to, true, false}) || gap_at({from, to, false, false})) {
        reopen(fmt::format("else if eq $last \"{}\"", name_of(from)));
      } else {
        continue;
      }
      write_gap(from, to);
    }
    reopen("else");
    write_text(std::nullopt);
    close();
  }

  void write_gap(Part from, Part to) {
    const auto gaps = [&](bool has_tools) {
      return std::pair{gap_at({from, to, has_tools, true}), gap_at({from, to, has_tools, false})};
    };
    write_either("$.Tools", gaps(true), gaps(false), [&](const auto& by_system) {
      write_either("$.System", by_system.first, by_system.second, [&](const auto& gap) { write_text(gap); });
    });
  }

  template <typename Choice, typename Write>
  void write_either(std::string_view condition, const Choice& yes, const Choice& no, const Write& write_one) {
    if (yes == no) return write_one(yes);
    open(fmt::format("if {}", condition));
    write_one(yes);
    reopen("else");
    write_one(no);
    close();
  }

  /// Without a text, the request fails with the name of a template that does not exist.
  void write_text(const std::optional<std::string>& gap) {
    if (!gap) return line("template \"The chat template of training has no place for this message or call\" .");
    for (std::string_view rest = *gap; !rest.empty();) {
      const size_t place = std::min({rest.find(ToolTurns::kSystem), rest.find(ToolTurns::kTools), rest.size()});
      if (place > 0) line(constant(rest.substr(0, place)));
      rest.remove_prefix(place);
      if (rest.empty()) return;
      const bool is_system = rest.starts_with(ToolTurns::kSystem);
      line(is_system ? "$.System" : "template \"tools\" $.Tools");
      rest.remove_prefix((is_system ? ToolTurns::kSystem : ToolTurns::kTools).size());
    }
  }

  static std::string name_of_json(JsonIndent indent) { return fmt::format("\"json {}\"", indent); }

  static std::string as_json(JsonIndent indent, std::string_view text) {
    return fmt::format("template {} {}", name_of_json(indent), text);
  }

  // A variable gathers an object's members, each after a comma. It is empty if there are none.

  static std::string in_braces(std::string_view variable) {
    return fmt::format(R"((print "{{" (slice (or {} ",") 1) "}}"))", variable);
  }

  void add_member(std::string_view variable, std::string_view key, std::string_view value) {
    line(fmt::format("{0} = print {0} `,\"{1}\":` {2}", variable, key, value));
  }

  /// Ollama's field for a key has its name in capitals, and is null or empty if the request had none.
  void add_field(std::string_view variable, std::string_view owner, std::string_view key) {
    std::string field(key.substr(key.starts_with('$') ? 1 : 0));
    field[0] = static_cast<char>(std::toupper(field[0]));
    open(fmt::format("if not (eq (json {}.{}) `null` `\"\"`)", owner, field));
    add_member(variable, key, fmt::format("(json {}.{})", owner, field));
    close();
  }

  /// Gathers a map of `$function` in `$members`. `write_value` makes the text of `$value`, and names it.
  void gather(std::string_view map, const ToolSpelling::Orders& orders,
              const std::function<std::string()>& write_value) {
    line("$members := \"\"");
    if (!orders.empty()) choose_order(map, orders);
    open(fmt::format("range $name, $value := $function.{}", map));
    if (!orders.empty()) open("if or (not $order) (eq (len $before) (index $order $turn))");
    line(fmt::format(R"($members = print $members "," (json $name) ":" {})", write_value()));
    close();
    if (orders.empty()) return;
    line("$before = print $before \".\"");
    close();
    close();
  }

  /// Opens a loop with a turn for each member, or one turn for all if they stay sorted.
  void choose_order(std::string_view map, const ToolSpelling::Orders& orders) {
    line("$shape := print (len $function.Name)");
    open(fmt::format("range $name, $value := $function.{}", map));
    line(R"($shape = printf "%s,%d:%.1x" $shape (len $name) $name)");
    close();
    line("$order := \"\"");
    for (const auto& [shape, places] : orders) {
      open(fmt::format("if eq $shape {}", constant(shape)));
      line(fmt::format(R"($order = "\x{:02x}")", fmt::join(places, "\\x")));
      close();
    }
    open("range $turn := or (len $order) 1");
    line("$before := \"\"");
  }

  void gather_parameters() {
    line("$parameters := \"\"");
    for (const std::string_view key : spelling_.of_parameters) {
      if (key != "properties") {
        add_field("$parameters", "$function.Parameters", key);
        continue;
      }
      open("if ne (json $function.Parameters.Properties) `null`");
      gather("Parameters.Properties", spelling_.properties, [&] {
        line("$property := \"\"");
        for (const std::string_view inner : spelling_.of_property) add_field("$property", "$value", inner);
        return in_braces("$property");
      });
      add_member("$parameters", key, in_braces("$members"));
      close();
    }
  }

  void define_tools() {
    open("define \"tools\"");
    open("range $index, $tool := .");
    open("if $index");
    line(constant(turns_.between_tools));
    close();
    line("$function := $tool.Function");
    gather_parameters();
    line("$own := \"\"");
    for (const std::string_view key : spelling_.of_function) {
      if (key != "parameters") {
        add_field("$own", "$function", key);
        continue;
      }
      open("if $parameters");
      add_member("$own", key, in_braces("$parameters"));
      close();
    }
    if (spelling_.is_wrapped) {
      line("$whole := \"\"");
      for (const std::string_view key : spelling_.of_tool)
        key == "function" ? add_member("$whole", key, in_braces("$own")) : add_field("$whole", "$tool", key);
    }
    line(as_json(turns_.tool_indent, in_braces(spelling_.is_wrapped ? "$whole" : "$own")));
    close();
    close();
  }

  void define_arguments() {
    open("define \"arguments\"");
    line("$function := .");
    gather("Arguments", spelling_.arguments, [] { return "(json $value)"; });
    line(as_json(turns_.argument_indent, in_braces("$members")));
    close();
  }

  /// `$skip` has a character for each further byte that is written already.
  void define_json(JsonIndent indent) {
    open("define " + name_of_json(indent));
    for (const std::string_view start : {"$skip := \"\"", "$quoted := false"}) line(start);
    if (indent > 0) line(R"($margin := "\n")");
    open("range $at := len $");
    line("$rest := slice $ $at");
    line("$byte := slice $rest 0 1");
    open("if $skip");
    line("$skip = slice $skip 1");
    reopen("else if eq $byte `\\`");
    line("$skip = \"uXXXX\"");
    std::string_view word = "if";
    for (const std::string_view code : {"003c", "003e", "0026", "2028", "2029"}) {
      const std::string test = fmt::format(R"({} eq (printf "%.6s" $rest) `\u{}`)", word, code);
      std::exchange(word, "else if") == "if" ? open(test) : reopen(test);
      line(fmt::format(R"("\u{}")", code));
    }
    reopen("else");
    line("slice $rest 0 2");
    line("$skip = \"X\"");
    close();
    reopen("else if eq $byte `\"`");
    line("$byte");
    line("$quoted = not $quoted");
    if (indent != kWithoutSpaces) write_spacing(indent);
    reopen("else");
    line("$byte");
    close();
    close();
    close();
  }

  void write_spacing(JsonIndent indent) {
    reopen("else if $quoted");
    line("$byte");
    reopen(indent > 0 ? "else if eq $byte `:`" : "else if eq $byte `:` `,`");
    line("print $byte \" \"");
    if (indent == kWithSpaces) return;
    reopen("else if eq (printf \"%.2s\" $rest) `{}` `[]`");
    line("slice $rest 0 2");
    line("$skip = \"X\"");
    reopen("else if eq $byte `,`");
    line("print $byte $margin");
    reopen("else if eq $byte `{` `[`");
    line(fmt::format("$margin = print $margin \"{:{}}\"", "", indent));
    line("print $byte $margin");
    reopen("else if eq $byte `}` `]`");
    line(fmt::format("$margin = print \"\\n\" (slice $margin {})", indent + 1));
    line("print $margin $byte");
  }

  const ToolTurns& turns_;
  const ToolSpelling& spelling_;
};

}  // namespace

std::string go_template_with_tools(const ToolTurns& turns, const ToolSpelling& spelling) {
  return ToolTemplate(turns, spelling).write();
}

}  // namespace burnish::gguf
