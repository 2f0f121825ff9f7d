// A model behind OpenAI's HTTP routes. docs/serve.md describes them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "burnish/config.h"
#include "burnish/error.h"
#include "burnish/observer.h"

namespace burnish {

struct ServeOptions {
  std::string host = "127.0.0.1";
  int64_t port = 8000;    ///< 0 takes any that is free.
  std::string api_key{};  ///< Any host but loopback needs one.
  bool base = false;
  int64_t context = 0;      ///< As in ChatOptions.
  int64_t batch_size = 0;   ///< As in PredictOptions.
  bool image_urls = false;  ///< Fetch the images that requests name by http: or https: URLs.
};

class Server {
 public:
  /// Takes the port and loads the weights. The observer must outlive this.
  Server(const ConfigSource& source, const ServeOptions& options, Observer& observer);
  ~Server();

  /// "http://127.0.0.1:8000/v1"
  std::string url() const;

  /// Computes the answers, on the thread that made the server, until `stop`.
  void run();
  /// From any thread. The requests under way fail.
  void stop();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace burnish
