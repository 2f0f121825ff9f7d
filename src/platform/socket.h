// Stream sockets, for the ranks' rendezvous.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace burnish {

class Descriptor;

/// With port 0, `host` names a socket that only this user's processes on this machine can use.
struct SocketAddress {
  std::string host;
  int port = 0;

  std::string text() const;
  /// Whether `host` looks like a machine's name, but this machine takes it for loopback, as Debian does its own.
  bool hides_loopback() const;
};

class Socket {
 public:
  Socket() = default;

  /// On that address alone. Throws an Error that says why it cannot.
  static Socket listen(const SocketAddress& address);
  /// The result is false, and `problem` says why, if nothing answers within a few seconds.
  static Socket connect(const SocketAddress& address, std::string& problem);

  /// Returns once one of them has something to accept or receive, or the time is up.
  static void wait_for_any(std::span<const Socket> sockets, std::chrono::milliseconds time);

  explicit operator bool() const { return descriptor_ != nullptr; }

  /// False if nobody is waiting.
  Socket accept() const;
  /// Gives up after a few seconds. A broken connection shows in `receive`.
  void send(std::string_view bytes) const;
  /// Appends some of what has arrived, without waiting. False once the other side has closed.
  bool receive(std::string& bytes) const;
  void stop_sending() const;

 private:
  explicit Socket(int number);

  std::shared_ptr<Descriptor> descriptor_;
};

std::string host_name();

}  // namespace burnish
