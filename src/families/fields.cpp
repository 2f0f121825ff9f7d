#include "families/fields.h"

#include <limits>

#include "core/error.h"
#include "platform/files.h"

namespace burnish {

Json read_json_file(const std::filesystem::path& path) {
  const MappedFile must_be_regular(path);
  return read_json(path);
}

bool is_on(const JsonField& field) {
  if (!field) return false;
  if (field.is<bool>()) return field.boolean();
  if (field.is<std::string>()) return !field.string().empty();
  if (field.is<Json::Array>()) return !field.items().empty();
  if (field.is<Json::Object>()) return !field.members().empty();
  return field.number() != 0;
}

int64_t size_or(const JsonField& field, int64_t fallback, int64_t most) {
  return field ? field.integer_in(1, most) : fallback;
}

double positive(const JsonField& field) {
  const double value = field.number();
  if (value < std::numeric_limits<float>::min() || value > std::numeric_limits<float>::max()) {
    field.reject(fmt::format("must be above 0 and within fp32's range, but is {}", value));
  }
  return value;
}

double positive_or(const JsonField& field, double fallback) { return field ? positive(field) : fallback; }

}  // namespace burnish
