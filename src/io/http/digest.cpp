#include <array>
#include <memory>
#include <span>

#include <openssl/evp.h>

#include "core/error.h"
#include "io/http/http.h"

void burnish_digest(const char* algorithm, const burnish::SendPieces& content, std::string& digits) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), &EVP_MD_CTX_free);
  const auto check = [&](bool succeeded) {
    if (!succeeded) burnish::fail("OpenSSL cannot compute {}", algorithm);
  };
  check(context && EVP_DigestInit_ex(context.get(), EVP_get_digestbyname(algorithm), nullptr) == 1);
  content([&](std::string_view piece) { check(EVP_DigestUpdate(context.get(), piece.data(), piece.size()) == 1); });
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  check(EVP_DigestFinal_ex(context.get(), hash.data(), &size) == 1);
  for (const unsigned char byte : std::span(hash).first(size)) digits += fmt::format("{:02x}", byte);
}
