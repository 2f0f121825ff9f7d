// Each kernel has a fault that a switch turns on. The emulator must pass it without the fault, and not with it.
#include <algorithm>
#include <array>

#include <gtest/gtest.h>

#include "backends/gpu/tiles.h"

namespace burnish::gpu {
namespace {

using emulator::Machine;

constexpr Machine kWave32{32, kAmdSharedBytes};
constexpr Machine kWave64{64, kAmdSharedBytes};

std::string complaint(const Machine& machine, const LaunchShape& shape, const std::function<void()>& kernel) try {
  emulator::run_grid(machine, shape, kernel);
  return {};
} catch (const Error& error) {
  return error.what();
}

TEST(Emulator, OneToSixtyFourSumsTo2080AtBothWidths) {
  for (const Machine& machine : {kWave32, kWave64}) {
    std::array<float, 64> sums{};
    emulator::run_grid(machine, {1, 64, kReduceBytes},
                       [&] { sums[thread_index()] = block_reduce(static_cast<float>(thread_index() + 1), Add{}); });
    EXPECT_EQ(std::ranges::count(sums, 2080), 64);
  }
}

TEST(Emulator, CatchesAReductionThatIsTunedForTheOtherWidth) {
  float sum = 0;
  const auto kernel = [&] {
    const float own = lane_reduce(static_cast<float>(thread_index() + 1), Add{});
    sum = own + shuffle_xor(own, 32);
  };
  EXPECT_EQ(complaint(kWave64, {1, 64}, kernel), "");
  EXPECT_EQ(sum, 2080);
  EXPECT_EQ(complaint(kWave32, {1, 64}, kernel), "block 0: a shuffle reaches beyond the wave");
}

TEST(Emulator, CatchesAMatrixInstructionInHalfAWave) {
  for (const bool by_group : {false, true}) {
    const auto kernel = [&] {
      Tile sums{};
      if ((by_group ? group_index() : wave_index()) == 0) multiply_add(sums, {}, {});
    };
    EXPECT_EQ(complaint(kWave64, {1, 128}, kernel),
              by_group ? "block 0: only half of wave 0 reached what all of it must" : "");
  }
}

TEST(Emulator, CatchesAMatrixInstructionOfTheOtherWidth) {
  const auto kernel = [] { matrix_instruction({}, {}, {}); };
  EXPECT_EQ(complaint(kWave32, {1, 64}, kernel), "block 0: a matrix instruction ran in a wave of another width");
}

TEST(Emulator, CatchesOperandsThatWmmaNeedsInBothHalves) {
  for (const int distinct : {16, 32}) {
    const auto kernel = [&] {
      const std::array<uint32_t, 8> operand{static_cast<uint32_t>(thread_index() % distinct)};
      std::array<float, 8> sums{};
      emulator::execute(emulator::Instruction::WmmaGfx11, operand.data(), operand.data(), sums.data());
    };
    EXPECT_EQ(complaint(kWave32, {1, 32}, kernel),
              distinct == 16 ? "" : "block 0: the halves of a wave gave WMMA different operands");
  }
}

TEST(Emulator, CatchesSumsThatAreReadInAnotherLayout) {
  std::array<BFloat16, 256> counting{};
  std::array<BFloat16, 256> identity{};
  for (int i = 0; i < 256; ++i) counting[i] = to_bfloat16(static_cast<float>(i));
  for (int i = 0; i < 256; i += 17) identity[i] = to_bfloat16(1);
  for (const bool as_rdna3 : {false, true}) {
    int right = 0;
    emulator::run_grid(kWave64, {1, 64}, [&] {
      Tile sums{};
      multiply_add(sums, load_left(counting.data(), 16), load_right(identity.data(), 16));
      for (int v = 0; v < Tile::kValues; ++v) {
        const int column = as_rdna3 ? 4 * v + thread_index() / 16 : Tile::column(v);
        right += sums.values[v] == static_cast<float>(16 * Tile::row(0) + column) ? 1 : 0;
      }
    });
    EXPECT_EQ(right, as_rdna3 ? 64 : 256);
  }
}

/// How many of 256 threads see what `neighbour` of them wrote to shared memory.
int passed_on(const Machine& machine, bool has_barrier, const std::function<int(int)>& neighbour) {
  int right = 0;
  emulator::run_grid(machine, {1, 256, 1024}, [&] {
    auto* notes = reinterpret_cast<int*>(shared_memory());
    notes[thread_index()] = thread_index();
    if (has_barrier) barrier();
    right += notes[neighbour(thread_index())] == neighbour(thread_index()) ? 1 : 0;
  });
  return right;
}

TEST(Emulator, CatchesAMissingBarrierEvenWhereLanesInOrderWouldHideIt) {
  for (const Machine& machine : {kWave32, kWave64}) {
    const auto lane_before = [](int thread) { return thread % 32 == 0 ? thread : thread - 1; };
    EXPECT_EQ(passed_on(machine, true, lane_before), 256);
    EXPECT_LT(passed_on(machine, false, lane_before), 200);
    EXPECT_EQ(passed_on(machine, false, [](int thread) { return thread ^ 128; }), 128);
  }
}

TEST(Emulator, CatchesACopyThatIsNotWaitedFor) {
  const Quad<float> source{{1, 2, 3, 4}};
  for (const bool waits : {true, false}) {
    float last = 0;
    emulator::run_grid(kWave64, {1, 32, 512}, [&] {
      auto* target = reinterpret_cast<Quad<float>*>(shared_memory()) + thread_index();
      copy_async(target, &source, true);
      commit_copies();
      if (waits) wait_for_copies<0>();
      last = target->values[3];
    });
    EXPECT_EQ(last == 4, waits);
  }
}

TEST(Emulator, CatchesABarrierThatSomeThreadsSkipAndTooMuchSharedMemory) {
  const auto skipping = [] {
    if (thread_index() < 64) barrier();
  };
  EXPECT_EQ(complaint(kWave64, {1, 128}, skipping), "block 0: some groups ended while others wait at a barrier");
  EXPECT_EQ(complaint(kWave64, {1, 64, 65536}, [] {}), "");
  EXPECT_EQ(complaint(kWave64, {1, 64, 65537}, [] {}),
            "no GPU is sure to run 64 threads with 65537 bytes of shared memory");
}

}  // namespace
}  // namespace burnish::gpu
