// Each rank is a thread here. tests/python/test_ranks.py has processes and MPI.
#include "ranks/ranks.h"

#include <atomic>
#include <future>

#include <gtest/gtest.h>

#include "backends/reference/reference_backend.h"
#include "core/error.h"
#include "execute/passes.h"
#include "ranks/probe.h"
#include "ranks/rendezvous.h"

namespace burnish {
namespace {

using namespace std::chrono_literals;

/// What each of the first `started` ranks threw, if anything.
std::vector<std::string> errors_of(int size, const std::function<void(const Launch&)>& work, int started = 0) {
  Launch launch = own_launch(size);
  std::vector<std::future<std::string>> futures;
  for (; launch.rank < (started > 0 ? started : size); ++launch.rank) {
    futures.push_back(std::async(std::launch::async, [launch, &work]() -> std::string {
      try {
        work(launch);
      } catch (const InputError& error) {
        return fmt::format("refused: {}", error.what());
      } catch (const Error& error) {
        return error.what();
      }
      return {};
    }));
  }
  std::vector<std::string> errors;
  errors.reserve(futures.size());
  for (auto& future : futures) errors.push_back(future.get());
  return errors;
}

void expect_in(const std::string& text, const std::string& part) {
  EXPECT_NE(text.find(part), std::string::npos) << "`" << text << "` lacks `" << part << "`";
}

std::string name_of_rank(int rank) { return fmt::format("rank {} on {}", rank, host_name()); }

/// Its sums and merges never end, and do not look up until `released`.
class StuckCollectives final : public Collectives {
 public:
  explicit StuckCollectives(std::shared_future<void> released) : released_(std::move(released)) {}

  std::string name() const override { return "stuck"; }
  void connect(int /*rank*/, int /*size*/, const std::string& /*id*/, std::function<void()> /*check*/) override {}
  void reduce(std::span<const Piece> /*pieces*/) override { released_.wait(); }
  void broadcast(std::span<const Piece> /*pieces*/) override {}
  void merge(std::span<std::byte> /*bytes*/) override { released_.wait(); }
  void close() override { released_.wait(); }

 private:
  std::shared_future<void> released_;
};

TEST(Ranks, AProbeThatHangsNamesTheLikelyCause) {
  std::promise<void> release;
  const auto errors = errors_of(1, [&](const Launch& launch) {
    ReferenceBackend backend;
    Ranks ranks(launch, 1s);
    ranks.connect(std::make_unique<StuckCollectives>(release.get_future()));
    probe_transport(ranks, backend);
  });
  release.set_value();
  expect_in(errors[0], "stuck delivered nothing in a test");
  expect_in(errors[0], "NCCL_P2P_DISABLE=1");
}

TEST(Ranks, AllGetEveryNoteAndOneOfAMachineGoesFirst) {
  std::atomic<int> done = 0;
  const auto errors = errors_of(4, [&](const Launch& launch) {
    Ranks ranks(launch, 30s);
    EXPECT_EQ(ranks.exchange(std::string(ranks.rank(), '\0')).back(), std::string(3, '\0'));
    ranks.in_turn([&] {
      if (ranks.is_first()) std::this_thread::sleep_for(200ms);
      EXPECT_EQ(done++ == 0, ranks.is_first());
    });
    EXPECT_EQ(done, ranks.on_machine());
  });
  EXPECT_EQ(errors, std::vector<std::string>(4));
}

TEST(Ranks, TheFirstErrorReachesAllAndKeepsItsKind) {
  const auto errors = errors_of(3, [](const Launch& launch) {
    Ranks ranks(launch, 30s);
    if (ranks.rank() == 2) ranks.abandon(InputError("no such file"));
    ranks.exchange();
  });
  EXPECT_EQ(errors, std::vector(3, "refused: " + name_of_rank(2) + ": no such file"));
}

TEST(Ranks, OneThatNeverComesIsNamed) {
  for (const std::string& error : errors_of(3, [](const Launch& launch) { const Ranks ranks(launch, 2s); }, 2))
    expect_in(error, "rank 2 did not come");
}

TEST(Ranks, OneOfAnotherJobIsTurnedAway) {
  const auto errors = errors_of(2, [](const Launch& launch) {
    if (launch.rank == 1) {
      Launch other = launch;
      other.job = "other";
      EXPECT_THROW(Ranks(other, 30s), Error);
    }
    Ranks(launch, 30s).exchange();
  });
  EXPECT_EQ(errors, std::vector<std::string>(2));
}

TEST(Ranks, ADeadlineNamesWhoIsLateAndLeavesAStuckTransportBehind) {
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  const auto errors = errors_of(3, [&](const Launch& launch) {
    Ranks ranks(launch, 2s);
    ranks.connect(std::make_unique<StuckCollectives>(released));
    if (ranks.rank() != 1) ranks.sum(1);
    while (true) {
      ranks.check();
      std::this_thread::sleep_for(10ms);
    }
  });
  release.set_value();
  for (const std::string& error : errors) expect_in(error, "waited 2 s for " + name_of_rank(1) + ";");
}

TEST(Ranks, ATeardownThatHangsIsANotice) {
  std::promise<void> release;
  Ranks ranks(own_launch(1), 1s);
  ranks.connect(std::make_unique<StuckCollectives>(release.get_future()));
  std::string notice;
  ranks.close([&](const std::string& text) { notice = text; });
  release.set_value();
  expect_in(notice, "took too long");
}

TEST(Ranks, MessagesSurviveAnyCutAndNonsenseIsRefused) {
  const Message message = {"kind", "", std::string("a\0b", 3)};
  std::string received;
  for (const char byte : encode_message(message)) {
    EXPECT_FALSE(take_message(received));
    received += byte;
  }
  EXPECT_EQ(take_message(received), message);
  EXPECT_EQ(received, "");
  for (std::string nonsense : {std::string("GET / HTTP/1.1"), std::string("\1\0\0\0x", 5)})
    EXPECT_THROW(take_message(nonsense), Error);
}

TEST(Ranks, EachSampleGoesToOneAndTokensAreEven) {
  const std::vector<int32_t> ids(10);
  std::vector<Sample> samples;
  for (const size_t length : {3, 10, 4, 9, 2, 5, 7}) samples.push_back({.input_ids = std::span(ids).first(length)});
  for (const auto& [ranks, most_tokens] : {std::pair{2, 21}, {3, 14}, {8, 10}}) {
    std::vector<int> uses(samples.size());
    for (int rank = 0; rank < ranks; ++rank) {
      int64_t tokens = 0;
      for (const auto& pass : cut_into_passes(samples, 10, rank, ranks)) {
        for (const int64_t index : pass) {
          ++uses[index];
          tokens += samples[index].length();
        }
      }
      EXPECT_LE(tokens, most_tokens);
    }
    EXPECT_EQ(uses, std::vector(samples.size(), 1));
  }
}

}  // namespace
}  // namespace burnish
