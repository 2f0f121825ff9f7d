// What every op says of itself, beside its fields:
//   kName       as messages and `reference_ops` spell it
//   Forward     in a backward op, the type of its forward op
//   results()   the tensors that it writes, with its main result last; some may be absent
//   work()      the least work that it takes, from its shapes alone
// Its tensors need no list, since tensors_of finds them among the fields.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace burnish::op {

using Results = std::vector<Tensor>;

struct Work {
  int64_t flops = 0;  ///< Of its matrix products.
  int64_t bytes = 0;  ///< That it reads, with each operand read once.
};

}  // namespace burnish::op
