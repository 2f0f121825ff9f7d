#pragma once

#include <stdexcept>

namespace burnish {

/// Anything that stops a command. The program exits with status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The user's config, data or model is wrong, and the message says where and what to do. The program exits with
/// status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace burnish
