#include "config/yaml.h"

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "core/error.h"

namespace burnish {
namespace {

// Aliases let a small file stand for a huge or deep tree. Real configs are far below both limits.
constexpr size_t kMostBytes = size_t{8} << 20;
constexpr size_t kLongestPath = 300;

using Form = Setting::Form;

size_t bytes_in(const Setting& setting) {
  size_t bytes = sizeof(Setting) + setting.key.size() + setting.scalar.size();
  for (const Setting& child : setting.children) bytes += bytes_in(child);
  return bytes;
}

void assign_paths(Setting& setting, const std::string& path) {
  if (path.size() > kLongestPath) refuse("{}: this key is too long or too deeply nested for a config", setting.place);
  setting.path = path;
  for (size_t i = 0; i < setting.children.size(); ++i) {
    Setting& child = setting.children[i];
    if (setting.form == Form::List) {
      assign_paths(child, fmt::format("{}[{}]", path, i));
    } else {
      assign_paths(child, path.empty() ? child.key : path + "." + child.key);
    }
  }
}

bool has_member(const Setting& mapping, const std::string& key) {
  return std::ranges::count(mapping.children, key, &Setting::key) > 0;
}

/// Replaces a `<<` member by the members of the mappings that it names. The mapping's own keys win.
void resolve_merge(Setting& mapping) {
  const auto found = std::ranges::find(mapping.children, "<<", &Setting::key);
  if (found == mapping.children.end()) return;
  Setting merge = std::move(*found);
  mapping.children.erase(found);
  for (const Setting& source : merge.form == Form::List ? merge.children : std::vector{merge}) {
    if (source.form != Form::Mapping) refuse("{}: `<<` must name a mapping, as in `<<: *defaults`", merge.place);
    for (const Setting& member : source.children) {
      if (!has_member(mapping, member.key)) mapping.children.push_back(member);
    }
  }
}

/// Builds Settings from the parser's events. The library's own tree would hide repeated keys.
class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(const std::string& source) : source_(source) { root_.place = source; }

  Setting take_root() { return std::move(root_); }
  std::string place(const YAML::Mark& mark) const {
    return source_ == kDraftPlace ? source_ : fmt::format("{}:{}", source_, mark.line + 1);
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({.place = place(mark)}, anchor); }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    add({.form = Form::Scalar, .place = place(mark), .scalar = value, .quoted = tag == "!"}, anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor))
      refuse("{}: this alias lies inside the value that it names; remove it", place(mark));
    add(anchors_[anchor], YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.value = {.form = Form::List, .place = place(mark)}, .anchor = anchor});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.value = {.form = Form::Mapping, .place = place(mark)}, .anchor = anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override {
    resolve_merge(open_.back().value);
    close();
  }

 private:
  struct OpenValue {
    Setting value;
    YAML::anchor_t anchor;
    std::optional<Setting> key;  ///< Of a mapping's member whose value comes next.
  };

  void close() {
    OpenValue closed = std::move(open_.back());
    open_.pop_back();
    add(std::move(closed.value), closed.anchor);
  }

  void add(Setting value, YAML::anchor_t anchor) {
    bytes_ += bytes_in(value);
    if (bytes_ > kMostBytes) refuse("{}: this is too large for a config; is it the right file?", value.place);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;
    if (open_.empty()) {
      if (value.form == Form::Empty) return;
      if (root_.form == Form::Scalar)
        refuse("{}: this is not a `key: value`; put a colon and a space after the key", root_.place);
      if (root_.form != Form::Empty) refuse("{}: a second document starts here; remove the `---`", value.place);
      root_ = std::move(value);
      return;
    }
    OpenValue& parent = open_.back();
    if (parent.value.form == Form::Mapping && !parent.key) {
      check_key(value, parent.value);
      parent.key = std::move(value);
      return;
    }
    if (parent.key) {  // A member is found by its key's line: a blank or nested value starts on a later one.
      value.key = parent.key->scalar;
      value.place = parent.key->place;
      parent.key.reset();
    }
    parent.value.children.push_back(std::move(value));
  }

  static void check_key(const Setting& key, const Setting& mapping) {
    if (key.form != Form::Scalar) refuse("{}: a key must be a word; put text that starts with {{ in quotes", key.place);
    const auto first = std::ranges::find(mapping.children, key.scalar, &Setting::key);
    if (first == mapping.children.end()) return;
    refuse("{}: `{}` is already set at {}; remove one of the two", key.place, key.scalar, first->place);
  }

  std::string source_;
  Setting root_;
  std::vector<OpenValue> open_;
  std::map<YAML::anchor_t, Setting> anchors_;
  size_t bytes_ = 0;
};

}  // namespace

Setting parse_yaml(std::string_view text, const std::string& source, const std::string& path) {
  constexpr int kMostDocuments = 3;  // Empty ones are harmless, but the parser finds them for ever in a stray comma.
  std::string lines(text);
  if (lines.find('\n') == std::string::npos) std::ranges::replace(lines, '\r', '\n');  // The parser misses a lone CR.
  std::istringstream stream(lines);
  TreeBuilder builder(source);
  try {
    YAML::Parser parser(stream);
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents == kMostDocuments) refuse("{}: this is not one YAML document; is it the right file?", source);
    }
  } catch (const YAML::Exception& error) {
    refuse("{}: this is not valid YAML ({}); check the indentation and quotes", builder.place(error.mark), error.msg);
  }
  Setting root = builder.take_root();
  assign_paths(root, path);
  return root;
}

}  // namespace burnish
