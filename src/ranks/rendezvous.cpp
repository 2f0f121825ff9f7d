#include "ranks/rendezvous.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <fmt/format.h>

#include "core/error.h"

namespace burnish {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestSilence = 60s;
constexpr auto kBeat = 250ms;
constexpr size_t kMostStrangers = 512;
constexpr size_t kLongestError = 1 << 16;

// The kinds of message, and their fields. The first is also the protocol's version.
constexpr const char* kHello = "burnish 1";  // Job, size, rank.
constexpr const char* kAlive = "alive";      // A rank's position, or from rank 0 those of all.
constexpr const char* kNotes = "notes";      // Likewise for an exchange.
constexpr const char* kFailed = "failed";    // The text of an Error,
constexpr const char* kRefused = "refused";  // or of an InputError.

std::string list_of(std::vector<std::string> names) {
  constexpr size_t kMostNames = 8;
  const size_t more = names.size() - std::min(names.size(), kMostNames);
  names.resize(names.size() - more);
  return fmt::format("{}{}", fmt::join(names, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace

Rendezvous::Rendezvous(Launch launch, Seconds deadline, const std::function<void()>& watch)
    : launch_(std::move(launch)),
      longest_silence_(std::min<Seconds>(deadline, kLongestSilence)),
      peers_(launch_.size),
      positions_(launch_.size) {
  try {
    launch_.rank == 0 ? gather_ranks(deadline, watch) : join_first_rank(deadline, watch);
    thread_ = std::thread([this] {
      while (!stops_) {
        wait_for_traffic({});
        const std::scoped_lock lock(mutex_);
        serve();
      }
    });
    std::vector<std::string> hosts = exchange(host_name(), deadline + 5s);  // Rank 0 knows better who is missing.
    const std::scoped_lock lock(mutex_);
    hosts_ = std::move(hosts);
  } catch (const std::exception& error) {
    report(error.what(), false);
    stop();
    throw;
  }
}

Rendezvous::~Rendezvous() { stop(); }

/// Closing a socket that has unread bytes resets it, and the other side may then lose the last message. So that side
/// gets a moment to close first.
void Rendezvous::stop() {
  stops_ = true;
  if (thread_.joinable()) thread_.join();
  const auto until = Clock::now() + 1s;
  for (const Peer& peer : peers_) peer.socket.stop_sending();
  for (Peer& peer : peers_) {
    while (peer.socket && peer.socket.receive(peer.received) && Clock::now() < until)
      Socket::wait_for_any({&peer.socket, 1}, 50ms);
  }
}

void Rendezvous::gather_ranks(Seconds deadline, const std::function<void()>& watch) {
  if (launch_.spans_machines && launch_.address.hides_loopback()) {
    fail(
        "rank 0's machine takes `{}` for loopback, where no other machine can reach it; set MASTER_ADDR to its address "
        "on the network",
        launch_.address.host);
  }
  Socket listener;
  try {
    listener = Socket::listen(launch_.address);
  } catch (const Error& error) {
    if (launch_.address.port == 0) throw;
    fail("rank 0 {}; MASTER_ADDR must be an address of its machine, and BURNISH_PORT picks another port", error.what());
  }
  std::deque<Peer> strangers;
  for (const auto until = Clock::now() + deadline;;) {
    std::vector<std::string> missing;
    for (int rank = 1; rank < launch_.size; ++rank) {
      if (!peers_[rank].socket) missing.push_back(name_of(rank));
    }
    if (missing.empty()) return;
    if (watch) watch();
    if (Clock::now() > until) {
      fail("{} did not come to {} within {} s; check that all ranks were started, and can reach it", list_of(missing),
           launch_.address.text(), deadline.count());
    }
    std::vector<Socket> watched = {listener};
    for (const Peer& stranger : strangers) watched.push_back(stranger.socket);
    wait_for_traffic(std::move(watched));
    if (const Socket socket = listener.accept()) strangers.push_back({.socket = socket});
    if (strangers.size() > kMostStrangers) strangers.pop_front();
    for (Peer& stranger : strangers) admit(stranger);
    std::erase_if(strangers, [](const Peer& stranger) { return !stranger.socket; });
    serve();
    throw_any_failure();
  }
}

/// Takes the stranger's socket away once it is known to be a rank's, or not to be.
void Rendezvous::admit(Peer& stranger) {
  constexpr size_t kLongestHello = 4096;
  std::optional<Message> hello;
  try {
    const bool is_open = stranger.socket.receive(stranger.received);
    hello = take_message(stranger.received);
    if (!hello && is_open && stranger.received.size() < kLongestHello) return;
  } catch (const Error&) {
    hello.reset();
  }
  const Socket socket = std::exchange(stranger.socket, {});
  if (!hello || hello->front() != kHello) return;
  for (int rank = 1; rank < launch_.size; ++rank) {
    const Message expected{kHello, launch_.job, std::to_string(launch_.size), std::to_string(rank)};
    if (*hello != expected || peers_[rank].socket) continue;
    peers_[rank] = {.socket = socket, .received = stranger.received};
    return;
  }
  socket.send(encode_message({kFailed, launch_.address.text() + " belongs to another job; set BURNISH_PORT"}));
}

void Rendezvous::join_first_rank(Seconds deadline, const std::function<void()>& watch) {
  for (const auto until = Clock::now() + deadline;; std::this_thread::sleep_for(50ms)) {
    std::string problem;
    if (const Socket socket = Socket::connect(launch_.address, problem)) {
      socket.send(encode_message({kHello, launch_.job, std::to_string(launch_.size), std::to_string(launch_.rank)}));
      peers_[0] = {.socket = socket};
      return;
    }
    if (watch) watch();
    if (Clock::now() > until) {
      fail(
          "rank 0 did not answer at {} within {} s ({}); check that it runs, and that all machines know it by that "
          "name",
          launch_.address.text(), deadline.count(), problem);
    }
  }
}

void Rendezvous::wait_for_traffic(std::vector<Socket> others) {
  {
    const std::scoped_lock lock(mutex_);
    for (const Peer& peer : peers_) others.push_back(peer.socket);
  }
  Socket::wait_for_any(others, 50ms);
}

void Rendezvous::serve() {
  const auto now = Clock::now();
  const bool was_paused = now - std::exchange(served_, now) > longest_silence_ / 2;  // As by Ctrl-Z, with all ranks.
  for (int rank = 0; rank < launch_.size; ++rank) {
    if (was_paused) peers_[rank].heard = now;
    if (peers_[rank].socket) listen_to(rank);
  }
  if (now - beaten_ < kBeat) return;
  beaten_ = now;
  Message beat{kAlive, std::to_string(position_)};
  for (int rank = 1; launch_.rank == 0 && rank < launch_.size; ++rank) beat.push_back(std::to_string(positions_[rank]));
  send_to_all(beat);
}

void Rendezvous::listen_to(int rank) {
  Peer& peer = peers_[rank];
  std::string problem;
  if (!peer.socket.receive(peer.received)) problem = "has ended without a word; it may have crashed or been killed";
  try {
    while (auto message = take_message(peer.received)) {
      peer.heard = Clock::now();
      handle(rank, std::move(*message));
    }
  } catch (const Error& error) {
    problem = fmt::format("cannot be understood: {}", error.what());
  }
  if (Clock::now() - peer.heard > longest_silence_)
    problem =
        fmt::format("has been silent for {} s; its machine or the link to it may be down", longest_silence_.count());
  if (problem.empty()) return;
  peer.socket = {};
  set_failure({kFailed, fmt::format("{} {}", name_of(rank), problem)});
}

void Rendezvous::handle(int rank, Message message) {
  const std::string kind = message.front();
  if (kind == kFailed || kind == kRefused) return set_failure(std::move(message));
  message.erase(message.begin());
  if (std::ssize(message) != (rank == 0 ? launch_.size : 1)) fail("a message has {} fields", message.size());
  if (kind == kAlive) {
    for (size_t i = 0; i < message.size(); ++i) positions_[rank + i] = std::strtoll(message[i].c_str(), nullptr, 10);
  } else if (rank == 0) {
    answers_.push_back(std::move(message));
    changed_.notify_all();
  } else {
    peers_[rank].notes.push_back(std::move(message.front()));
    answer_if_all_came();
  }
}

void Rendezvous::answer_if_all_came() {
  if (std::ranges::any_of(peers_, [](const Peer& peer) { return peer.notes.empty(); })) return;
  Message answer{kNotes};
  for (Peer& peer : peers_) {
    answer.push_back(std::move(peer.notes.front()));
    peer.notes.pop_front();
  }
  send_to_all(answer);
  answers_.emplace_back(answer.begin() + 1, answer.end());
  changed_.notify_all();
}

void Rendezvous::send_to_all(const Message& message) const {
  const std::string bytes = encode_message(message);
  for (const Peer& peer : peers_) peer.socket.send(bytes);
}

void Rendezvous::set_failure(Message failure) {
  if (failure_) return;
  send_to_all(failure);
  failure_ = std::move(failure);
  changed_.notify_all();
}

void Rendezvous::throw_any_failure() const {
  if (!failure_) return;
  if (failure_->front() == kRefused) throw InputError(failure_->back());
  throw Error(failure_->back());
}

std::string Rendezvous::name_of(int rank) const {
  return hosts_.empty() ? fmt::format("rank {}", rank) : fmt::format("rank {} on {}", rank, hosts_[rank]);
}

std::vector<std::string> Rendezvous::exchange(const std::string& note, Seconds deadline) {
  advance();
  std::unique_lock lock(mutex_);
  throw_any_failure();
  if (launch_.rank == 0) {
    peers_[0].notes.push_back(note);
    answer_if_all_came();
  } else {
    send_to_all({kNotes, note});
  }
  if (!changed_.wait_for(lock, deadline, [this] { return !answers_.empty() || failure_; })) {
    lock.unlock();
    time_out(deadline);
  }
  if (answers_.empty()) throw_any_failure();  // An answer stands, though a rank may have left since.
  Message answer = std::move(answers_.front());
  answers_.pop_front();
  return answer;
}

void Rendezvous::check() {
  const std::scoped_lock lock(mutex_);
  throw_any_failure();
}

void Rendezvous::report(const std::string& error, bool is_input_error) {
  const std::scoped_lock lock(mutex_);
  set_failure({is_input_error ? kRefused : kFailed,
               fmt::format("{}: {}", name_of(launch_.rank), error.substr(0, kLongestError))});
}

void Rendezvous::time_out(Seconds deadline) {
  std::this_thread::sleep_for(4 * kBeat);  // A rank that has fallen silent is the better explanation.
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> late;
  for (int rank = 0; rank < launch_.size; ++rank) {
    if (rank != launch_.rank && positions_[rank] < position_) late.push_back(name_of(rank));
  }
  set_failure({kFailed, fmt::format("{} waited {} s for {}; if that is only slow, raise `ddp_timeout`",
                                    name_of(launch_.rank), deadline.count(),
                                    late.empty() ? "the transport, though all ranks had come" : list_of(late))});
  throw Error(failure_->back());
}

}  // namespace burnish
