#include "text/jinja/printing.h"

#include <cmath>
#include <cstdint>
#include <list>
#include <string>

#include "core/error.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

/// The shortest digits that read back as the same number, and never those of an integer.
std::string float_digits(double number) {
  if (std::isnan(number)) return "nan";
  std::string digits = fmt::format("{}", number);
  if (digits.find_first_of(".ei") == std::string::npos) digits += ".0";
  return digits;
}

/// The escape such as \n for `character` if it is among `characters`, and otherwise nothing.
std::string short_escape(char32_t character, std::u32string_view characters, std::string_view letters) {
  const size_t index = characters.find(character);
  return index == std::u32string_view::npos ? "" : std::string{'\\', letters[index]};
}

std::string python_escape(char32_t character, char quote) {
  if (character == static_cast<char32_t>(quote)) return {'\\', quote};
  std::string escape = short_escape(character, U"\\\n\r\t", "\\nrt");
  if (!escape.empty() || is_printable(character)) return escape;
  const uint32_t code = character;
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(char32_t character, bool ensure_ascii) {
  std::string escape = short_escape(character, U"\"\\\n\r\t\b\f", "\"\\nrtbf");
  const uint32_t code = character;
  if (!escape.empty() || (code >= ' ' && (code < 0x7F || !ensure_ascii))) return escape;
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
}

/// Prints Python literals or JSON, which differ only in how they spell the parts.
class Printer {
 public:
  Printer(Workspace& work, bool is_json, const JsonStyle& style)
      : work_(work), out_(work), is_json_(is_json), style_(style) {}

  const Text& text() const { return out_.text(); }

  /// `origin` is that of the container around the value.
  void print(const Value& value, Origin origin = {}) {
    if (value.is<Text>()) {
      print_string(*value.text(), origin);
    } else if (value.dict() != nullptr) {
      print_dict(*value.dict());
    } else if (value.list() != nullptr && value.list()->kind != List::Kind::Generator) {
      print_list(*value.list());
    } else {
      out_.append(scalar(value), origin);
    }
  }

 private:
  std::string scalar(const Value& value) const {
    work_.charge(4);
    if (value.is<None>()) return is_json_ ? "null" : "None";
    if (value.is<bool>()) return value.is_true() ? (is_json_ ? "true" : "True") : (is_json_ ? "false" : "False");
    if (value.is<int64_t>()) return std::to_string(value.require_integer());
    if (value.is<Undefined>() && !is_json_) return "Undefined";
    if (!value.is<double>()) value.reject("print");
    const double number = value.require_number();
    if (!is_json_ || std::isfinite(number)) return float_digits(number);
    return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }

  void print_string(const Text& text, Origin origin) {
    const std::string_view bytes = text.view();
    work_.charge_bytes(bytes.size());
    const auto has = [&](char character) { return bytes.find(character) != std::string_view::npos; };
    const std::string_view quote = is_json_ || (has('\'') && !has('"')) ? "\"" : "'";
    if (!text.empty()) origin = text.origin(0);
    out_.append(quote, origin);
    size_t written = 0;
    for (size_t at = 0; at < bytes.size();) {
      if (bytes[at] >= ' ' && bytes[at] <= '~' && bytes[at] != '\\' && bytes[at] != quote[0]) {
        ++at;
        continue;
      }
      work_.charge();
      const auto [character, size] = first_code_point(bytes.substr(at));
      const std::string escape =
          is_json_ ? json_escape(character, style_.ensure_ascii) : python_escape(character, quote[0]);
      if (!escape.empty()) {
        out_.append(text.substr(written, at - written));
        out_.append(escape, text.origin(at));
        written = at + size;
      }
      at += size;
    }
    out_.append(text.substr(written));
    out_.append(quote, origin);
  }

  void print_list(const List& list) {
    const bool is_tuple = !is_json_ && list.kind == List::Kind::Tuple;
    open(is_tuple ? "(" : "[", list.origin);
    for (const Value& item : list.items) {
      start_item(&item == list.items.data(), list.origin);
      print(item, list.origin);
    }
    close(!is_tuple ? "]" : list.items.size() == 1 ? ",)" : ")", list.items.empty(), list.origin);
  }

  void print_dict(const Dict& dict) {
    std::list<Member> members(dict.members.begin(), dict.members.end());
    if (style_.sort_keys) members.sort([&](const Member& a, const Member& b) { return less(work_, a.key, b.key); });
    open("{", dict.origin);
    for (const Member& member : members) {
      start_item(&member == &members.front(), dict.origin);
      if (is_json_ && !member.key.is<Text>()) {
        out_.append('"' + scalar(member.key) + '"', dict.origin);
      } else {
        print(member.key, dict.origin);
      }
      out_.append(style_.key_separator, dict.origin);
      print(member.value, dict.origin);
    }
    close("}", members.empty(), dict.origin);
  }

  void open(std::string_view bracket, Origin origin) {
    out_.append(bracket, origin);
    ++level_;
  }

  void start_item(bool is_first, Origin origin) {
    if (!is_first) out_.append(style_.item_separator, origin);
    break_line(origin);
  }

  void close(std::string_view bracket, bool is_empty, Origin origin) {
    --level_;
    if (!is_empty) break_line(origin);
    out_.append(bracket, origin);
  }

  void break_line(Origin origin) {
    if (!style_.indent) return;
    out_.append("\n", origin);
    for (int level = 0; level < level_; ++level) out_.append(*style_.indent, origin);
  }

  Workspace& work_;
  TextBuilder out_;
  bool is_json_;
  JsonStyle style_;
  int level_ = 0;
};

}  // namespace

Text to_text(Workspace& work, const Value& value) {
  if (value.is<Text>()) return *value.text();
  return value.is<Undefined>() ? Text() : to_repr(work, value);
}

Text to_repr(Workspace& work, const Value& value) {
  Printer printer(work, false, {});
  printer.print(value);
  return printer.text();
}

Text to_json(Workspace& work, const Value& value, const JsonStyle& style) {
  Printer printer(work, true, style);
  printer.print(value);
  return printer.text();
}

}  // namespace burnish::jinja
