#include "session/run_ranks.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/error.h"
#include "io/notices.h"
#include "platform/hash.h"
#include "ranks/probe.h"
#include "session/modules.h"

namespace burnish {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A transport's memory is measured as a fall in what is free. Beyond this, another program has taken it meanwhile.
constexpr int64_t kMostTransportBytes = int64_t{2} << 30;

/// A launcher may have given each rank cores of its own, while a control group's quota is for all of a machine.
int share_of_cores(Ranks& ranks) {
  const std::vector<int> cpus = allowed_cpus();
  const std::string own = hash_of(fmt::format("{} {}", host_name(), fmt::join(cpus, ",")));
  auto share = static_cast<int>(std::ssize(cpus) / std::ranges::count(ranks.exchange(own), own));
  if (const int paid = usable_cpu_count(); paid < std::ssize(cpus)) share = std::min(share, paid / ranks.on_machine());
  return std::max(1, share);
}

}  // namespace

RunRanks::Children::~Children() {
  const auto until = Clock::now() + 5s;
  for (ChildProcess& child : all) child.status(until);
}

RunRanks::RunRanks(const ConfigSource& source, Observer& observer, Starts starts)
    : observer_(observer), quiet_(observer) {
  try {
    config_ = read_run_config(source, notices_to(this->observer()), [&](const RunConfig& config) {
      deadline_ = config.ranks.deadline;
      config.require("learning_rate", config.preference.is_online() ? "1e-5" : "auto");
      return count_ranks(config, starts);
    });
  } catch (const Error& error) {
    if (!launch_) throw;
    deadline_ = std::min(deadline_, 30s);  // The others may have a config that is right.
    try {
      meet();
      ranks_->abandon(error);
    } catch (const Error& lost) {
      own_notices()(lost.what());
    }
    throw;
  }
  if (!launch_ && config_.ranks.sharding.ranks > 1) start_others();
  meet();
}

DeviceConfig RunRanks::own_device() {
  DeviceConfig device = config_.device;
  if (ranks_->is_alone()) return device;
  device.index = launch_->local_rank;
  const int threads = share_of_cores(*ranks_);
  if (config_.settings.find("threads") == nullptr) device.threads = threads;
  return device;
}

int RunRanks::count_ranks(const RunConfig& config, Starts starts) {
  const std::optional<int> wanted = config.ranks.devices;
  const std::string& place = config.place_of("devices");
  if (launch_) {
    if (wanted && *wanted != launch_->size) {
      refuse("{}: `devices` is {}, but {} started {} ranks; remove it, or make them agree", place, *wanted,
             launch_->launcher, launch_->size);
    }
    return launch_->size;
  }
  if (wanted == 1 || (!wanted && starts == Starts::Nothing)) return 1;
  const GpuCount count = count_gpus_for(config.device.device);
  gpus_ = count.usable;
  if (!wanted && count.best < count.usable) {
    observer_.on_notice(fmt::format(
        "using {0} of {1} GPUs, since the others have less memory or other arithmetic; to use all, set `devices: {1}`",
        count.best, count.usable));
  }
  if (wanted && gpus_ == 0)
    burnish::open_compute(config.device, [](const std::string& /*notice*/) {});  // It may say why.
  if (wanted && (gpus_ == 0 || starts == Starts::Nothing)) {
    refuse("{0}: `devices` is {1}, but {2}; start the program with `mpirun -n {1}`", place, *wanted,
           gpus_ == 0 ? "there is no GPU to use, and ranks on the CPU need MPI" : "a library starts no processes");
  }
  return wanted.value_or(std::max(1, count.best));
}

void RunRanks::start_others() {
  const int size = config_.ranks.sharding.ranks;
  launch_ = own_launch(size);
  if (size > gpus_) {
    observer_.on_notice(fmt::format("{}: `devices` is {}, but there {}, so ranks share; that is slow, and for trials",
                                    config_.place_of("devices"), size,
                                    gpus_ == 1 ? "is one GPU" : fmt::format("are {} GPUs", gpus_)));
  }
  for (int rank = 1; rank < size; ++rank) {
    auto variables = variables_for(*launch_, rank);
    // NCCL refuses two ranks on one GPU, unless it takes them for different machines.
    if (size > gpus_) variables["NCCL_HOSTID"] = fmt::format("{}-{}", launch_->job, rank);
    children_.all.emplace_back(kProgramFile, own_arguments(), variables);
  }
}

void RunRanks::meet() {
  if (!launch_ || (launch_->size == 1 && !environment_variable("BURNISH_ALWAYS_CONNECT"))) {
    ranks_.emplace();
    return;
  }
  if (!launch_->spans_machines) set_default_variable("NCCL_SOCKET_IFNAME", "=lo");  // Its own sockets stay inside too.
  std::optional<Clock::time_point> speaks_at = Clock::now() + 10s;
  ranks_.emplace(*launch_, deadline_, [&] {
    if (speaks_at && Clock::now() > *speaks_at) {
      speaks_at.reset();
      own_notices()(fmt::format("waiting at {} for all {} ranks, for up to {} s", launch_->address.text(),
                                launch_->size, deadline_.count()));
    }
    for (size_t i = 0; i < children_.all.size(); ++i) {
      if (const auto status = children_.all[i].status())
        fail("rank {} ended at its start, with status {}", i + 1, *status);
    }
  });
}

Notify RunRanks::own_notices() const {
  const std::string prefix = is_first() ? "" : fmt::format("rank {}: ", launch_->rank);
  return [this, prefix](const std::string& text) { observer_.on_notice(prefix + text); };
}

void RunRanks::connect(const Compute& compute) {
  std::unique_ptr<Collectives> transport = load_collectives(*compute.kind, compute.backend->wrapped());
  try {
    ranks_->connect(std::move(transport));
    probe_transport(*ranks_, *compute.backend);
  } catch (const Error& error) {
    if (compute.is_host()) throw;
    const std::string advice =
        advice_to_connect(*launch_, ranks_->on_machine(), choose_device(*compute.kind, launch_->local_rank));
    if (advice.empty()) throw;
    fail("{}; {}", error.diagnostic().cause(), advice);
  }
}

Compute RunRanks::open_compute() {
  Compute compute = burnish::open_compute(own_device(), notices_to(observer()));
  if (ranks_->is_alone()) return compute;
  require_same(*ranks_, std::string(compute.kind->name), "another kind of device",
               "name one in `device`, to learn why");
  require_same(*ranks_, compute.info.fp16_products ? "fp16" : "", "products in another format",
               "set `products: fp16`, or leave out the cards that have no bf16");
  if (compute.is_host() && launch_->launcher != "mpirun" && launch_->launcher != "srun") {
    refuse("{0} ranks have met under {1}, but they have no GPU, and ranks on the CPU need MPI; use `mpirun -n {0}`",
           launch_->size, launch_->launcher);
  }
  connect(compute);
  const int64_t taken = ranks_->transport().device_bytes();
  compute.info.overhead += std::min(taken, kMostTransportBytes);
  compute.info.free_memory -= taken;
  compute.host_sharers = ranks_->on_machine();
  return compute;
}

std::string RunRanks::description(const Sharding& sharding) const {
  if (ranks_->is_alone()) return {};
  return fmt::format(" on each of {} ranks, with ZeRO stage {} over {}", ranks_->size(), sharding.stage,
                     ranks_->transport().name());
}

void RunRanks::close() {
  ranks_->close(own_notices());
  const auto until = Clock::now() + 30s;
  for (size_t i = 0; i < children_.all.size(); ++i) {
    const std::optional<int> status = children_.all[i].status(until);
    if (!status || *status == 1 || *status == 2)  // Other statuses are those of a signal, such as a request to stop.
      observer_.on_notice(fmt::format("rank {} did not end cleanly; the result was saved before", i + 1));
  }
}

void require_same(Ranks& ranks, const std::string& value, std::string_view what, std::string_view remedy) {
  const std::vector<std::string> values = ranks.exchange(value);
  const auto other = std::ranges::find_if(values, [&](const std::string& one) { return one != values.front(); });
  if (other != values.end()) refuse("rank {} has {} than rank 0; {}", other - values.begin(), what, remedy);
}

}  // namespace burnish
