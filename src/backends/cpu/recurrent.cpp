#include <stdexcept>

#include "backends/cpu/cpu_ops.h"

namespace burnish::cpu {

void run(const op::Convolve& /*op*/, const Resources& /*resources*/) {
  throw std::logic_error("convolve has no CPU kernel");
}
void run(const op::ConvolveBackward& /*op*/, const Resources& /*resources*/) {
  throw std::logic_error("convolve has no CPU kernel");
}
void run(const op::DeltaRule& /*op*/, const Resources& /*resources*/) {
  throw std::logic_error("delta_rule has no CPU kernel");
}
void run(const op::DeltaRuleBackward& /*op*/, const Resources& /*resources*/) {
  throw std::logic_error("delta_rule has no CPU kernel");
}

}  // namespace burnish::cpu
