#pragma once

#include "config/setting.h"

namespace burnish {

/// The ops that `reference_ops` names, each once. A name also stands for its backward op, and `all` for every op.
std::vector<std::string> read_op_names(const Setting& setting);

}  // namespace burnish
