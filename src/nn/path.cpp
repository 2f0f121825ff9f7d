#include "nn/path.h"

#include <mutex>
#include <set>
#include <string>

namespace burnish {

// Paths only point to their names, so these are kept for good.
Path Path::of_tower(std::string_view name, Kind kind) {
  static std::mutex mutex;
  static std::set<std::string> names;
  const std::scoped_lock lock(mutex);
  Path path(*names.emplace(name).first, kind);
  path.is_of_tower_ = true;
  return path;
}

}  // namespace burnish
