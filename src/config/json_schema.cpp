// The key tables as a JSON schema (draft 7), for editors. It takes what the rules take: an editor's YAML 1.2 reads
// `yes` and 10_000 as strings, and a user may quote a number.
#include "config/keys.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

using Kind = ValueRule::Kind;
using Object = Json::Object;

Json of_type(std::string_view type) { return Object{{"type", type}}; }

Json string_like(std::string_view pattern) { return Object{{"type", "string"}, {"pattern", pattern}}; }

Json scalar() { return Object{{"type", Json::Array{"string", "number", "boolean"}}}; }

Json::Array ways_to_say_false() { return {false, "false", "False", "no", "No", "off", "Off"}; }

Json mapping_schema(std::span<const KeyFacts> keys);

Json members_schema(const ValueRule& rule) {
  return rule.members != nullptr ? mapping_schema(rule.members()) : of_type("object");
}

/// The alternatives for a value of the rule's own kind.
Json::Array schemas_of_kind(const ValueRule& rule) {
  const Json written_number = string_like(R"(^[-+]?[0-9.][0-9_.]*([eE][-+]?[0-9]+)?$)");
  switch (rule.kind) {
    case Kind::Any:
      return {Json(Object{})};
    case Kind::Flag:
      return {of_type("boolean"), string_like("^([Tt]rue|[Ff]alse|[Yy]es|[Nn]o|[Oo]n|[Oo]ff)$")};
    case Kind::Whole:
      return {Object{{"type", "integer"},
                     {"minimum", static_cast<int64_t>(rule.least)},
                     {"maximum", static_cast<int64_t>(rule.most)}},
              written_number};
    case Kind::Number:
      return {Object{{"type", "number"}, {"minimum", rule.least}, {"maximum", rule.most}}, written_number};
    case Kind::Positive:
      return {Object{{"type", "number"}, {"exclusiveMinimum", 0}}, written_number};
    case Kind::Size:
      return {Object{{"type", "number"}, {"exclusiveMinimum", 0}},
              string_like("^[0-9.][0-9_.]* *([KMGTkmgt]i?)?[Bb]?$")};
    case Kind::Text:
      return {scalar()};
    case Kind::Texts:
      return {scalar(), Object{{"type", "array"}, {"items", scalar()}}};
    case Kind::Word:
      break;
    case Kind::List:
      if (rule.members == nullptr) return {of_type("array")};
      return {Object{{"type", "array"}, {"items", members_schema(rule)}}};
    case Kind::Mapping:
      return {members_schema(rule)};
  }
  return {};
}

Json::Array unset_values() { return {Json(), Json::Array{}, Object{}}; }

Json refused_schema(const KeyDescription& about) {
  Json::Array values = unset_values();
  for (Json& value : ways_to_say_false()) values.push_back(std::move(value));
  values.emplace_back("");
  if (const std::string_view usual = about.default_value; !usual.empty()) {
    const bool is_word = usual != "true" && usual.find_first_of("0123456789") == std::string_view::npos;
    values.push_back(is_word ? Json(usual) : parse_json(usual, about.name));
  }
  return Object{{"description", "Refused: " + std::string(about.text)}, {"enum", std::move(values)}};
}

Json key_schema(const KeyFacts& key) {
  const KeyDescription& about = key.description;
  if (about.treatment == KeyTreatment::Refused) return refused_schema(about);
  if (about.treatment == KeyTreatment::Noted) return Object{{"description", "No effect: " + std::string(about.text)}};

  Json::Array listed = unset_values();
  for (const std::string_view word : split_words(key.rule.words)) {
    if (word != "no") listed.emplace_back(word);  // It is among the ways to say false.
  }
  if (key.rule.may_be_false) {
    for (Json& value : ways_to_say_false()) listed.push_back(std::move(value));
  }
  Json::Array alternatives = schemas_of_kind(key.rule);
  if (about.name == "type") alternatives.push_back(string_like(R"(^\w+(\.\w+)+$)"));  // A transform.
  alternatives.emplace_back(Object{{"enum", std::move(listed)}});

  std::string text = plain_text(about);
  if (!about.default_value.empty()) text += " (" + std::string(about.default_value) + ")";
  Json schema = Object{{"description", text}, {"anyOf", std::move(alternatives)}};
  if (about.name == "chat_template") {
    const std::vector<std::string_view> names = chat_template_names();
    schema.set("examples", Json::Array(names.begin(), names.end()));
  }
  return schema;
}

Json mapping_schema(std::span<const KeyFacts> keys) {
  Object properties;
  for (const KeyFacts& key : keys) properties.emplace_back(key.description.name, key_schema(key));
  return Object{{"type", "object"}, {"properties", std::move(properties)}, {"additionalProperties", false}};
}

}  // namespace

std::string config_json_schema() {
  Json schema = mapping_schema(std::vector<KeyFacts>(key_table().begin(), key_table().end()));
  schema.set("$schema", "http://json-schema.org/draft-07/schema#");
  schema.set("title", "Burnish config");
  schema.set("required", Json::Array{"base_model"});
  return schema.dump(2) + "\n";
}

}  // namespace burnish
