#include <stdexcept>

#include "backends/gpu/kernels.h"

namespace burnish::gpu {

void run(const Call& /*call*/, const op::Convolve& /*op*/) { throw std::logic_error("convolve has no GPU kernel"); }
void run(const Call& /*call*/, const op::ConvolveBackward& /*op*/) {
  throw std::logic_error("convolve has no GPU kernel");
}
void run(const Call& /*call*/, const op::DeltaRule& /*op*/) { throw std::logic_error("delta_rule has no GPU kernel"); }
void run(const Call& /*call*/, const op::DeltaRuleBackward& /*op*/) {
  throw std::logic_error("delta_rule has no GPU kernel");
}

}  // namespace burnish::gpu
