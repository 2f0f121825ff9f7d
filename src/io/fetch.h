// HTTP for any host, without the Hub's token or cache.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "io/http/http.h"

namespace burnish {

/// Loads the module. Throws an Error that quotes the loader if libcurl is missing.
std::unique_ptr<HttpClient> make_http_client();

/// The CA bundle or folder that the usual variables name; empty for the system's.
std::string certificates_from_environment();

struct FetchLimits {
  size_t bytes = 0;
  std::chrono::seconds time{};  ///< For all of it, with its redirects.
};

/// The body of a GET. A server's failure or a passed limit is an InputError that starts with `name`.
std::string fetch(std::string_view url, std::string_view name, const FetchLimits& limits);

}  // namespace burnish
