#include "config/faults.h"

#include "core/error.h"

namespace burnish {
namespace {

constexpr size_t kMostShown = 100;

}  // namespace

bool Faults::passes(const std::function<void()>& check) {
  try {
    check();
    return true;
  } catch (const InputError& error) {
    errors_.push_back(error);
  }
  if (errors_.size() == kMostShown) refuse("{}\nand perhaps more", lines());
  return false;
}

std::string Faults::lines() const {
  std::string text;
  for (const InputError& error : errors_) text.append(text.empty() ? "" : "\n").append(error.what());
  return text;
}

void Faults::refuse_any() const {
  if (errors_.size() == 1) throw InputError(errors_.front());
  if (!errors_.empty()) refuse("{}", lines());
}

}  // namespace burnish
