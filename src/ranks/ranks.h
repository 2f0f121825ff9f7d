#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/notify.h"
#include "ranks/collectives.h"

namespace burnish {

struct Launch;
class Rendezvous;
class Worker;

/// The processes of a run, as one of them sees them. All must make the same calls in the same order. Every wait has a
/// deadline, and throws as soon as any rank has failed.
///
/// Collectives run on a thread of their own, beside the device's work. The device's queue never waits for one, so a
/// rank that is lost cannot leave this one stuck in a driver.
class Ranks {
 public:
  /// A process on its own, for which all of this does nothing.
  Ranks();
  /// Meets the others. `deadline` and `watch` are as for the Rendezvous.
  Ranks(const Launch& launch, std::chrono::seconds deadline, const std::function<void()>& watch = {});
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_first() const { return rank_ == 0; }
  bool is_alone() const { return rendezvous_ == nullptr; }
  /// The ranks on this machine, this one among them.
  int on_machine() const { return on_machine_; }

  /// Every rank's short note, by rank. It is for waits on long work, such as a download or a save: as long as all ranks
  /// are alive, its deadline is a day.
  std::vector<std::string> exchange(const std::string& note = {});
  /// The first rank of each machine does the work, and then the others do, from what it left in the caches.
  void in_turn(const std::function<void()>& work);
  /// Throws if a rank has failed.
  void check();

  /// Starts the transport. All that follows needs it.
  void connect(std::unique_ptr<Collectives> collectives);
  const Collectives& transport() const { return *collectives_; }

  /// These follow the work that is on the device's queue. Later work must keep off the pieces until after a `wait` for
  /// the result, or for a later one.
  using Ticket = int64_t;
  Ticket start_reduce(std::vector<Piece> pieces);
  Ticket start_broadcast(std::vector<Piece> pieces);
  void wait(Ticket ticket);
  /// The same, but false if the work is not done within `time`, or within the deadline if that is shorter.
  bool wait_for(Ticket ticket, std::chrono::seconds time);

  /// As Collectives::merge.
  void merge(std::span<std::byte> bytes);
  /// Every rank's value, by rank.
  std::vector<double> gather(double value);
  double sum(double value);
  double maximum(double value);

  /// Ends a run whose result is safe, so a failure is only a notice.
  void close(const Notify& notify);
  /// Tells the others, and stops the transport. False if that is stuck, and may yet use the device and its memory.
  bool abandon(const std::exception& error);

 private:
  Ticket start(std::function<void()> job);
  Ticket start(void (Collectives::*collective)(std::span<const Piece>), std::vector<Piece> pieces);

  int rank_ = 0;
  int size_ = 1;
  int on_machine_ = 1;
  bool is_first_on_machine_ = true;
  std::chrono::seconds deadline_{};
  std::shared_ptr<Rendezvous> rendezvous_;
  std::shared_ptr<Collectives> collectives_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace burnish
