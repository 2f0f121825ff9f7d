// The frame of the attention kernels. One block stays on each multiprocessor and takes tasks from a counter;
// which block takes a task has no effect on its result. One group fetches: first the task's own rows, then a stream of
// the other side's through a ring of slots. Two teams compute.
#pragma once

#include <algorithm>

#include "backends/gpu/attention_tiles.h"
#include "backends/hopper/instructions.cuh"

namespace burnish::hopper {

struct Task {
  Span span;
  int head;
  int begin;       ///< The position at which the stream starts.
  int steps;       ///< 0 if there is nothing to do.
  int part = 0;    ///< Where several tasks share the work on these rows.
  int column = 0;  ///< Where each has half of a wide head.
};

/// Where slots have notes, every thread that writes or reads them arrives on the slot's barriers; otherwise one for
/// each group does. A slot holds half of a wide head. `Extra` is any other shared memory that the kernel needs.
template <int Size, int OwnRows, int OwnMatrices, int StepRows, bool HasNotes = false, typename Extra = std::byte>
class Pipeline {
 public:
  using Own = Panels<OwnRows, Size>;
  using Step = Panels<StepRows, std::min(Size, kHalfHead)>;
  using Notes = float[StepRows];
  static constexpr int kSlots = std::min<int>(
      8, (kSharedBytes - 256 - OwnMatrices * sizeof(Own) - sizeof(Extra)) / (sizeof(Step) + sizeof(Notes)));

  struct Shared {
    Own own[OwnMatrices];
    Step slots[kSlots];
    Notes notes[kSlots];  ///< One number for each row of a slot.
    Extra extra;
    Barrier own_full;
    Barrier own_free;
    Barrier full[kSlots];
    Barrier free[kSlots];
    Task task;
  };

  BURNISH_DEVICE Pipeline() {
    if (thread_index() == 0) {
      constexpr int kReaders = kTeams * kTeamThreads / (HasNotes ? 1 : kLanes);
      shared().own_full.start(1);
      shared().own_free.start(kTeams * kTeamThreads);
      for (int slot = 0; slot < kSlots; ++slot) {
        shared().full[slot].start(HasNotes ? kLanes : 1);
        shared().free[slot].start(kReaders);
      }
      publish_shared_writes();
    }
    barrier();
  }

  // For the fetching group.

  BURNISH_DEVICE void announce(const Task& task, const CUtensorMap (&maps)[OwnMatrices]) {
    Shared& s = shared();
    s.own_free.wait(tasks_++ - 1);
    if (lane_index() != 0) return;
    s.task = task;
    s.own_full.arrive_expecting(task.steps > 0 ? sizeof(s.own) : 0);
    for (int i = 0; i < OwnMatrices && task.steps > 0; ++i) {
      s.own[i].fetch(maps[i], task.span.sample_start + task.span.first, task.head, s.own_full);
    }
  }

  /// Waits for the next slot to be free, and returns its notes.
  BURNISH_DEVICE float* reserve() {
    shared().free[next_ % kSlots].wait(next_ / kSlots - 1);
    return shared().notes[next_ % kSlots];
  }

  BURNISH_DEVICE void fill(const CUtensorMap& map, int token, int head, int column = 0) {
    const uint32_t slot = next_++ % kSlots;
    __syncwarp();
    if (HasNotes && lane_index() != 0) shared().full[slot].arrive();
    if (lane_index() != 0) return;
    shared().full[slot].arrive_expecting(sizeof(Step));
    shared().slots[slot].fetch(map, token, head, shared().full[slot], column);
  }

  /// Fills two slots with a wide head.
  BURNISH_DEVICE void send_halves(const CUtensorMap& map, int token, int head) {
    for (int column = 0; column < Size; column += kHalfHead) {
      reserve();
      fill(map, token, head, column);
    }
  }

  // For the teams. Every group frees the own rows and each slot, in any order.

  BURNISH_DEVICE Task next_task() {
    shared().own_full.wait(tasks_++);
    Task task = shared().task;
    task.steps = __shfl_sync(0xffffffffU, task.steps, 0);
    return task;
  }
  BURNISH_DEVICE const Own& own(int index) const { return shared().own[index]; }
  BURNISH_DEVICE Extra& extra() const { return shared().extra; }
  BURNISH_DEVICE void free_own() const { shared().own_free.arrive(); }

  /// A place in the stream.
  class Ticket {
   public:
    BURNISH_DEVICE explicit Ticket(uint32_t number) : slot_(number % kSlots), phase_(number / kSlots) {}

    BURNISH_DEVICE const Step& wait() const {
      shared().full[slot_].wait(phase_);
      return rows();
    }
    BURNISH_DEVICE uint32_t slot() const { return slot_; }
    BURNISH_DEVICE const Step& rows() const { return shared().slots[slot_]; }
    BURNISH_DEVICE float note(int row) const { return shared().notes[slot_][row]; }
    BURNISH_DEVICE void free() const { arrive_for_group(shared().free[slot_]); }

   private:
    uint32_t slot_;
    uint32_t phase_;
  };

  BURNISH_DEVICE Ticket take() { return Ticket(next_++); }

 private:
  static BURNISH_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }

  static BURNISH_DEVICE void arrive_for_group(Barrier& barrier) {
    __syncwarp();
    if (HasNotes || lane_index() == 0) barrier.arrive();
  }

  uint32_t tasks_ = 0;
  uint32_t next_ = 0;
};

/// A kernel has the type `Pipe`, `own_maps`, and task_at(index), stream(pipe, task), prepare() and compute(pipe, task).
template <typename Kernel>
__global__ void __launch_bounds__((kTeams + 1) * kTeamThreads, 1)
    pipeline_entry(const __grid_constant__ Kernel kernel, uint32_t tasks, uint32_t* next_task) {
  typename Kernel::Pipe pipe;
  await_previous_kernel();
  if (team_index() == kTeams) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (group_index() % 4 != 0) return;
    // A block's first task is its own number. Each task then draws from the counter once, which wraps it back to zero.
    for (uint32_t index = block_index(); index < tasks;) {
      if (const Task task = kernel.task_at(index); task.steps > 0) {
        pipe.announce(task, kernel.own_maps);
        kernel.stream(pipe, task);
      }
      if (lane_index() == 0) index = block_count() + atomicInc(next_task, tasks - 1);
      index = __shfl_sync(0xffffffffU, index, 0);
    }
    pipe.announce({}, kernel.own_maps);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    kernel.prepare();
    for (Task task = pipe.next_task(); task.steps > 0; task = pipe.next_task()) kernel.compute(pipe, task);
  }
}

template <typename Kernel>
void launch_pipeline(const Call& call, const Kernel& kernel, int64_t tasks, uint32_t* next_task) {
  constexpr int kBytes = sizeof(typename Kernel::Pipe::Shared);
  static_assert(kBytes <= kSharedBytes);
  const LaunchShape shape{std::min<int64_t>(tasks, call.backend.traits().multiprocessors), (kTeams + 1) * kTeamThreads,
                          kBytes};
  launch_entry<pipeline_entry<Kernel>>(call.stream(), shape, kernel, static_cast<uint32_t>(tasks), next_task);
}

/// The tasks of the kernels that own queries: a span of one query head, with the keys that it sees.
template <int Step, int Rows = kTeams * kTeamRows>
struct QueryTasks {
  static constexpr int kRows = Rows;

  Tensor offsets;
  int slots;
  int heads;
  int group;
  int window;

  static QueryTasks of(const op::Attention& op) {
    return {op.offsets, static_cast<int>(slot_count(op, kRows)), static_cast<int>(op.query_heads()),
            static_cast<int>(op.query_heads() / op.key_heads()), static_cast<int>(op.window)};
  }
  int64_t count() const { return int64_t{slots} * heads; }

  /// A sample's last spans have the most keys, so they come first.
  BURNISH_DEVICE Task at(int index) const {
    const Span span = span_in_slot(offsets, slots - 1 - index / heads, kRows);
    const KeySteps steps = KeySteps::of(span, kRows, window, Step);
    return {span, index % heads, steps.begin, span.first < span.length ? steps.count : 0};
  }

  static BURNISH_DEVICE int token(const Task& task, int step) {
    return task.span.sample_start + task.begin + step * Step;
  }

  template <typename Pipe>
  BURNISH_DEVICE void stream(Pipe& pipe, const Task& task, const CUtensorMap (&maps)[2]) const {
    const int key_head = task.head / group;
    for (int i = 0; i < 2 * task.steps; ++i) {
      pipe.reserve();
      pipe.fill(maps[i % 2], token(task, i / 2), key_head);
    }
  }

  /// The scores of this group's rows at one step.
  BURNISH_DEVICE Region region(const Task& task, int step) const {
    return {task.span.first + group_index() * kTile % kRows, kTile, task.begin + step * Step, Step, window};
  }
};

/// What backward needs to know of a lane's queries, in a tile whose first row is at position `first`.
struct QueryNotes {
  float log_sum[Tile::kSlots];  ///< In units of log 2.
  float dot[Tile::kSlots];

  BURNISH_DEVICE QueryNotes(const Tensor& log_sum_exp, const Tensor& dots, const Span& span, int first, int head) {
    BURNISH_UNROLL
    for (int slot = 0; slot < Tile::kSlots; ++slot) {
      const int token = span.sample_start + least(first + Tile::row(slot), span.length - 1);
      log_sum[slot] = *at<float>(log_sum_exp, head, token) * kLog2E;
      dot[slot] = *at<float>(dots, head, token);
    }
  }
};

/// Writes the group's rows of one head of `size` values, from this column on.
template <int Count>
BURNISH_DEVICE void store_head(const Tile (&tiles)[1][Count], const Tensor& to, const Task& task, int first,
                               int64_t size, int column = 0) {
  BURNISH_UNROLL
  for (int slot = 0; slot < Tile::kSlots; ++slot) {
    const int position = first + Tile::row(slot);
    const int columns = position < task.span.length ? static_cast<int>(size) - column : 0;
    BFloat16* row = at<BFloat16>(to, task.span.sample_start + position, task.head * size + column);
    BURNISH_UNROLL
    for (int j = 0; j < Count; ++j) store_tile_row(tiles[0][j], slot, row + j * kTile, columns - j * kTile);
  }
}

}  // namespace burnish::hopper
