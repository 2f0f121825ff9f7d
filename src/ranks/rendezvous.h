#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "ranks/launch.h"
#include "ranks/message.h"

namespace burnish {

/// A connection from each rank to rank 0, for ids, turns and errors, and never for tensors. A thread in each process
/// keeps up a heartbeat on it, so a rank that is dead is told from one that is slow.
class Rendezvous {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::seconds;

  /// Returns when all ranks have met. `deadline` bounds that, and how long a rank may be silent. Meanwhile `watch` may
  /// end the wait by throwing.
  Rendezvous(Launch launch, Seconds deadline, const std::function<void()>& watch = {});
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  ~Rendezvous();

  /// By rank.
  const std::vector<std::string>& hosts() const { return hosts_; }

  /// Every rank's note, by rank, once all have given one.
  std::vector<std::string> exchange(const std::string& note, Seconds deadline);

  /// Throws the first failure of any rank, if there has been one.
  void check();
  /// Makes this rank's error the first failure, unless there is one.
  void report(const std::string& error, bool is_input_error);

  /// Counts one more of the waits that all ranks go through.
  void advance() { ++position_; }
  /// Ends the run with a failure that names the ranks that have not come as far as this one.
  [[noreturn]] void time_out(Seconds deadline);

 private:
  struct Peer {
    Socket socket;
    std::string received;
    Clock::time_point heard = Clock::now();
    std::deque<std::string> notes;
  };

  void gather_ranks(Seconds deadline, const std::function<void()>& watch);
  void admit(Peer& stranger);
  void join_first_rank(Seconds deadline, const std::function<void()>& watch);
  void stop();

  void wait_for_traffic(std::vector<Socket> others);
  // These need the lock.
  void serve();
  void listen_to(int rank);
  void handle(int rank, Message message);
  void answer_if_all_came();
  void send_to_all(const Message& message) const;
  void set_failure(Message failure);
  void throw_any_failure() const;
  std::string name_of(int rank) const;

  Launch launch_;
  Seconds longest_silence_;
  std::vector<std::string> hosts_;
  std::atomic<int64_t> position_ = 0;
  std::atomic<bool> stops_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Peer> peers_;         ///< By rank. Only rank 0 has more than one connected.
  std::vector<int64_t> positions_;  ///< As last heard.
  std::deque<Message> answers_;
  std::optional<Message> failure_;
  Clock::time_point served_ = Clock::now();
  Clock::time_point beaten_;
  std::thread thread_;
};

}  // namespace burnish
