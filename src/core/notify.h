#pragma once

#include <functional>
#include <string>

namespace burnish {

/// Receives one line that the user should see but that does not stop the work. The library itself never prints.
using Notify = std::function<void(const std::string&)>;

}  // namespace burnish
