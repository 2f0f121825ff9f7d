// The frame of the product kernels. One block stays on each multiprocessor. One team fills a ring of stages in shared
// memory, and the two others multiply what they find there.
#pragma once

#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {

/// With more than one of `Blocks`, they form a cluster, in which each may write to the others' stages too.
template <typename Stage, int Stages, int Blocks = 1>
class Ring {
 public:
  /// For one thread to call. A stage is full after `fillers` arrivals.
  BURNISH_DEVICE void start(int fillers) {
    for (int stage = 0; stage < Stages; ++stage) {
      full_[stage].start(fillers);
      free_[stage].start(Blocks * kTeams * kTeamThreads / kLanes);
    }
    publish_shared_writes();
  }

  /// A thread's place in the ring.
  class Cursor {
   public:
    BURNISH_DEVICE explicit Cursor(Ring& ring, uint32_t number = 0) : ring_(ring), number_(number) {}

    /// Calls write(stage, barrier) once the next stage is free.
    template <typename Write>
    BURNISH_DEVICE void fill(Write write) {
      const uint32_t stage = number_ % Stages;
      ring_.free_[stage].wait(number_++ / Stages - 1);
      write(ring_.stages_[stage], ring_.full_[stage]);
    }

    /// The rest of a cluster must be done with a block's barriers before that ends.
    BURNISH_DEVICE void await_all_free() {
      for (int stage = 0; stage < Stages; ++stage) fill([](Stage& /*stage*/, Barrier& /*full*/) {});
    }

    /// Calls start(stage) for each of the next `count` stages, at least one. It starts products that add to `sums`.
    template <typename Sums, typename Start>
    BURNISH_DEVICE void multiply(Sums& sums, int count, Start start) {
      pin(sums);
      for (int step = 0; step < count; ++step) {
        const Stage& stage = next();
        begin_product();
        start(stage);
        commit_product();
        finish<1>();
        if (step > 0) free(2);
      }
      finish<0>(sums);
      free(1);
    }

    /// Waits until the next stage is full.
    BURNISH_DEVICE const Stage& next() {
      ring_.full_[number_ % Stages].wait(number_ / Stages);
      return ring_.stages_[number_++ % Stages];
    }

    /// For a whole group to call. It frees the latest stage, for an age of 1, or one before.
    BURNISH_DEVICE void free(int age) const {
      Barrier& barrier = ring_.free_[(number_ - age) % Stages];
      __syncwarp();
      if (lane_index() < Blocks) Blocks > 1 ? barrier.arrive_in(lane_index()) : barrier.arrive();
    }

   private:
    Ring& ring_;
    uint32_t number_;
  };

 private:
  Stage stages_[Stages];
  Barrier full_[Stages];
  Barrier free_[Stages];
};

/// A kernel has the type `Shared`, and start(shared), fetch(shared) and compute(shared). It may have prefetch(), which
/// runs before the previous kernel has ended. The registers that the fetching team does not need go to the others.
template <int FetchRegisters, int Blocks, typename Kernel>
BURNISH_DEVICE void run_teams(const Kernel& kernel) {
  static_assert(sizeof(typename Kernel::Shared) <= kSharedBytes);
  auto& shared = *reinterpret_cast<typename Kernel::Shared*>(shared_memory());
  if (thread_index() == 0) kernel.start(shared);
  Blocks > 1 ? cluster_barrier() : barrier();
  if constexpr (requires { kernel.prefetch(); }) kernel.prefetch();
  await_previous_kernel();
  if (team_index() == kTeams) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FetchRegisters));
    kernel.fetch(shared);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((504 - FetchRegisters) / kTeams));
    kernel.compute(shared);
  }
}

inline constexpr int kRingThreads = (kTeams + 1) * kTeamThreads;

template <int FetchRegisters, typename Kernel>
__global__ void __launch_bounds__(kRingThreads, 1) ring_entry(const __grid_constant__ Kernel kernel) {
  run_teams<FetchRegisters, 1>(kernel);
}

template <int FetchRegisters, int Blocks, typename Kernel>
__global__ void __cluster_dims__(Blocks, 1, 1) __launch_bounds__(kRingThreads, 1)
    cluster_entry(const __grid_constant__ Kernel kernel) {
  run_teams<FetchRegisters, Blocks>(kernel);
}

template <int FetchRegisters, int Blocks = 1, typename Kernel>
void launch_ring(const Call& call, int blocks, const Kernel& kernel) {
  const LaunchShape shape{blocks, kRingThreads, sizeof(typename Kernel::Shared)};
  if constexpr (Blocks > 1) {
    launch_entry<cluster_entry<FetchRegisters, Blocks, Kernel>>(call.stream(), shape, kernel);
  } else {
    launch_entry<ring_entry<FetchRegisters, Kernel>>(call.stream(), shape, kernel);
  }
}

}  // namespace burnish::hopper
