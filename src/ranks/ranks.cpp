#include "ranks/ranks.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "ranks/rendezvous.h"
#include "ranks/worker.h"

namespace burnish {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kLongWork = 24h;
constexpr std::chrono::seconds kLongestTeardown = 30s;

std::string text_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
}

}  // namespace

Ranks::Ranks() = default;
Ranks::~Ranks() = default;

Ranks::Ranks(const Launch& launch, std::chrono::seconds deadline, const std::function<void()>& watch)
    : rank_(launch.rank),
      size_(launch.size),
      deadline_(deadline),
      rendezvous_(std::make_shared<Rendezvous>(launch, deadline, watch)) {
  const std::vector<std::string>& hosts = rendezvous_->hosts();
  on_machine_ = static_cast<int>(std::ranges::count(hosts, hosts[rank_]));
  is_first_on_machine_ = std::ranges::find(hosts, hosts[rank_]) - hosts.begin() == rank_;
}

std::vector<std::string> Ranks::exchange(const std::string& note) {
  return is_alone() ? std::vector{note} : rendezvous_->exchange(note, std::max(deadline_, kLongWork));
}

void Ranks::in_turn(const std::function<void()>& work) {
  for (const bool is_turn_of_first : {true, false}) {
    if (is_first_on_machine_ == is_turn_of_first) work();
    exchange();
  }
}

void Ranks::check() {
  if (!is_alone()) rendezvous_->check();
}

void Ranks::connect(std::unique_ptr<Collectives> collectives) {
  collectives_ = std::move(collectives);
  worker_ = std::make_unique<Worker>();
  const auto id = std::make_shared<std::string>();
  if (is_first()) {
    worker_->add([id, transport = collectives_] { *id = transport->make_id(); });
  }
  wait(start([] {}));
  *id = rendezvous_->exchange(*id, deadline_).front();
  wait(start([id, transport = collectives_, rank = rank_, size = size_, rendezvous = rendezvous_] {
    transport->connect(rank, size, *id, [rendezvous] { rendezvous->check(); });
  }));
}

Ranks::Ticket Ranks::start(std::function<void()> job) {
  rendezvous_->check();
  rendezvous_->advance();
  return worker_->add(std::move(job));
}

Ranks::Ticket Ranks::start(void (Collectives::*collective)(std::span<const Piece>), std::vector<Piece> pieces) {
  if (is_alone()) return 0;
  return start([transport = collectives_, follow_device = collectives_->mark(), collective, all = std::move(pieces)] {
    follow_device();
    ((*transport).*collective)(all);
  });
}

Ranks::Ticket Ranks::start_reduce(std::vector<Piece> pieces) { return start(&Collectives::reduce, std::move(pieces)); }

Ranks::Ticket Ranks::start_broadcast(std::vector<Piece> pieces) {
  return start(&Collectives::broadcast, std::move(pieces));
}

void Ranks::wait(Ticket ticket) {
  if (!wait_for(ticket, deadline_)) rendezvous_->time_out(deadline_);
}

bool Ranks::wait_for(Ticket ticket, std::chrono::seconds time) {
  if (is_alone()) return true;
  constexpr auto kSlice = 50ms;  // Counting these leaves out any time for which the job was suspended.
  for (auto waited = 0ms; !worker_->wait(ticket, kSlice); waited += kSlice) {
    rendezvous_->check();
    if (waited >= std::min(time, deadline_)) return false;
  }
  try {
    worker_->check();
  } catch (const Error&) {
    for (auto waited = 0ms; waited < 1s; waited += kSlice) {  // A transport's error is often that of a lost rank.
      rendezvous_->check();
      std::this_thread::sleep_for(kSlice);
    }
    throw;
  }
  return true;
}

void Ranks::merge(std::span<std::byte> bytes) {
  if (is_alone() || bytes.empty()) return;
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  wait(start([copy, transport = collectives_] { transport->merge(*copy); }));
  std::ranges::copy(*copy, bytes.begin());
}

std::vector<double> Ranks::gather(double value) {
  std::vector<double> values(size_);
  values[rank_] = value;
  merge(std::as_writable_bytes(std::span(values)));
  return values;
}

double Ranks::sum(double value) {
  const std::vector<double> values = gather(value);
  return std::accumulate(values.begin() + 1, values.end(), values.front());
}

double Ranks::maximum(double value) { return std::ranges::max(gather(value)); }

void Ranks::close(const Notify& notify) {
  if (!worker_) return;
  std::string problem;
  try {
    const Ticket closing = worker_->add([transport = collectives_] { transport->close(); });
    if (!worker_->wait(closing, std::min(deadline_, kLongestTeardown))) problem = "it took too long";
    worker_->check();
  } catch (const std::exception& error) {
    problem = text_of(error);
  }
  if (!problem.empty())
    notify(fmt::format("the transport could not be closed ({}); the result was saved before", problem));
}

bool Ranks::abandon(const std::exception& error) {
  if (is_alone()) return true;
  rendezvous_->report(text_of(error), dynamic_cast<const InputError*>(&error) != nullptr);
  return !worker_ || worker_->wait(worker_->add([transport = collectives_] { transport->abandon(); }, true), 3s);
}

}  // namespace burnish
