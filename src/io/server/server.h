// The little of an HTTP server that Burnish needs. cpp-httplib brings OpenSSL and Brotli with it, so it lives in a
// module that only `serve` loads.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace burnish {

struct ServerRequest {
  std::string method;  ///< GET or POST. Others are refused, as is a body that is not JSON.
  std::string path;
  std::string host;
  std::string authorization;
  std::string body;
  std::function<bool()> is_awaited{};  ///< False once the client has gone. Only for a POST, and until it is answered.
};

/// Sends a piece of a body, which may be empty. False if the client has gone, or has stopped reading.
using SendPiece = std::function<bool(std::string_view)>;

struct ServerReply {
  int status = 200;
  std::string content_type;
  std::string body;
  /// If set, it sends the body instead. It returns false to break the connection off, so that no client takes a part
  /// for the whole.
  std::function<bool(const SendPiece&)> stream{};
};

/// The functions are called on several threads at once.
struct ServerRules {
  /// It is asked first, without the body. If it gives a reply, no body is kept.
  std::function<std::optional<ServerReply>(const ServerRequest&)> turn_away;
  std::function<ServerReply(const ServerRequest&)> answer;
  std::function<ServerReply(int status)> refuse;  ///< For a request that never reaches `answer`.
  size_t most_body_bytes = 0;
  /// Of the bodies of all requests whose replies have not ended. One that would pass it is refused with 503.
  size_t most_held_bytes = 0;
  int most_connections = 0;  ///< Further ones wait.
};

class HttpServer {
 public:
  /// Waits for the requests under way.
  virtual ~HttpServer() = default;

  /// Serves on threads of its own from now on. Returns the port, which is any free one for 0, or else 0 with errno set.
  virtual int start(const std::string& host, int port) = 0;
};

}  // namespace burnish

/// The module's entry point. The caller owns the result.
extern "C" [[gnu::visibility("default")]] burnish::HttpServer* burnish_make_http_server(
    const burnish::ServerRules& rules);
