#pragma once

#include <deque>
#include <exception>
#include <optional>

#include "burnish/observer.h"
#include "platform/child_process.h"
#include "ranks/launch.h"
#include "ranks/ranks.h"
#include "session/compute.h"

namespace burnish {

/// A training run's processes, from their start to their end: those of a launcher, those that this one starts for the
/// other GPUs, or this one alone.
class RunRanks {
 public:
  enum class Starts : uint8_t { Nothing, ThisProgram };

  /// Reads the config, and meets the other ranks.
  RunRanks(const ConfigSource& source, Observer& observer, Starts starts);

  const RunConfig& config() const { return config_; }
  Ranks& ranks() { return *ranks_; }

  /// On any rank but the first it passes on only requests and calls, since all would say the same.
  Observer& observer() { return is_first() ? observer_ : quiet_; }
  /// For what concerns this rank alone.
  Notify own_notices() const;

  /// Opens this rank's device, connects it with the others, and proves that values get across.
  Compute open_compute();

  /// " on each of 4 ranks, with ZeRO stage 1 over NCCL 2.27.5", or nothing.
  std::string description(const Sharding& sharding) const;

  /// Once the result is safe. Nothing that goes wrong here is more than a notice.
  void close();

 private:
  class Quiet final : public Observer {
   public:
    explicit Quiet(Observer& inner) : inner_(inner) {}
    Request take_request() override { return inner_.take_request(); }
    std::optional<std::string> call_function(std::string_view request) override {
      return inner_.call_function(request);
    }

   private:
    Observer& inner_;
  };

  bool is_first() const { return !launch_ || launch_->rank == 0; }
  int count_ranks(const RunConfig& config, Starts starts);
  void start_others();
  void meet();
  void connect(const Compute& compute);
  DeviceConfig own_device();

  Observer& observer_;
  Quiet quiet_;
  std::optional<Launch> launch_ = find_launch();
  int gpus_ = 0;
  std::chrono::seconds deadline_ = RanksConfig().deadline;
  RunConfig config_;
  /// They get a moment to end by themselves, and to say why.
  struct Children {
    std::deque<ChildProcess> all;
    ~Children();
  } children_;
  std::optional<Ranks> ranks_;
};

/// Throws an InputError on every rank, which names one that differs from the first, unless all have the same `value`.
void require_same(Ranks& ranks, const std::string& value, std::string_view what, std::string_view remedy);

}  // namespace burnish
