#include "config/faults.h"

#include "core/error.h"

namespace burnish {
namespace {

constexpr int64_t kMostShown = 100;

}  // namespace

bool Faults::passes(const std::function<void()>& check) {
  try {
    check();
    return true;
  } catch (const InputError& error) {
    lines_.append(lines_.empty() ? "" : "\n").append(error.what());
  }
  if (++count_ == kMostShown) refuse("{}\nand perhaps more", lines_);
  return false;
}

void Faults::refuse_any() const {
  if (count_ > 0) refuse("{}", lines_);
}

}  // namespace burnish
