#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace burnish {

struct ReceivedRequest {
  std::string method;
  std::string path;
  std::string text;  ///< The request line and the headers.

  /// Empty if there is none.
  std::string header(std::string_view name) const;
};

/// An HTTP server on a free port of 127.0.0.1. It answers each request with the bytes that `answer` returns, and closes
/// the connection.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::function<std::string(const ReceivedRequest&)> answer);
  ~LoopbackServer();

  /// Without a final slash.
  const std::string& url() const { return url_; }

  /// The requests since the last call.
  std::vector<ReceivedRequest> take_requests();

 private:
  void serve(int connection);

  std::function<std::string(const ReceivedRequest&)> answer_;
  int socket_;
  std::string url_;
  std::mutex mutex_;
  std::vector<ReceivedRequest> requests_;
  std::thread thread_;
};

/// Each line of `headers` ends in CR LF.
std::string http_response(int status, std::string_view headers = "", std::string_view body = "");

}  // namespace burnish
