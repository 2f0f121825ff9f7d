// A model on a device. Every command that computes comes through here: `plan_session` settles the budget, the kernels
// and the plan, and `Session` takes the memory and loads the weights.
#pragma once

#include <functional>
#include <optional>

#include "session/memory.h"
#include "train/trainer.h"

namespace burnish {

/// Where a session's weights come from.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  /// Until the weights are fetched, the formats of a model that comes quantised are those that config.json implies.
  virtual ModelSpec spec(DType dtype) const = 0;
  virtual bool is_fetched() const { return true; }
  /// Downloads the weights if need be, and checks their headers.
  virtual void fetch() {}
  virtual void load_into(Trainer& trainer, int threads) = 0;
};

/// What a session must be able to do.
struct Needs {
  enum class Use : uint8_t {
    Run,
    /// Only the plan is wanted, and it need not fit. No weights are fetched and no kernel runs. A `memory_limit` may be
    /// that of another machine, so what is free here does not lower it.
    Estimate,
    /// A `memory_limit` leaves out a GPU's driver, as the figures of other trainers do.
    Benchmark,
  };

  int64_t longest_sample = 0;  ///< These six are as in Workload.
  int64_t step_tokens = 0;
  PreferenceOptions preference{};
  int generators = 0;
  GenerationDemand demand{};
  int64_t largest_image = 0;
  TrainerOptions trainer{.trains = false};
  std::optional<bool> master_weights{};  ///< Nothing to keep them if there is room.
  std::optional<bool> had_masters{};     ///< In the run that this resumes. That settles it, unless it is given.
  /// That of a session which is suspended on this device. What is free now would leave out its weights.
  std::optional<MemoryBudget> budget{};
  int64_t teacher_bytes = 0;  ///< What another session on this device will take.
  Use use = Use::Run;
  bool recomputes_all = false;     ///< Even if memory does not ask for it.
  bool checks_generation = false;  ///< The plan will get a generator later.
  /// Called once the weights are there, and says whether it has made the source train more.
  std::function<bool()> on_fetched{};
  /// For what concerns this rank alone, if the other notices are silenced on it.
  Notify own_notices{};
};

/// The needs of training as the config says, in steps of `batch`, on sequences of up to `longest` tokens. In an online
/// run, those are the prompts.
Needs needs_of_training(const RunConfig& config, const BatchOptions& batch, int64_t longest);

/// All that was decided for a session. It takes none of the device's memory.
struct SessionPlan {
  Compute compute;
  MemoryBudget budget;
  ModelSpec spec;
  Workload workload;
  TrainerOptions trainer;
  Plan memory;

  int64_t peak_bytes() const { return memory.arena_bytes() + budget.overhead; }
  /// The most tokens that a generator holds; 0 if the plan has room for none.
  int64_t context() const { return workload.generators > 0 ? memory.longest_sample : 0; }
  /// The most tokens of a text that is scored or trained on.
  int64_t longest_text() const { return std::min(memory.longest_sample, memory.pass_tokens); }
  /// One line for the user.
  std::string description() const { return describe_plan(memory, spec, budget); }

  /// Takes the sizes of an earlier plan, which decide a run's bits. False, with no change, if those do not fit.
  bool adopt_sizes_of(const Plan& earlier);

  /// Makes room for a generator between two steps, with as many of these tokens as fit. The steps stay as they are.
  void add_generator(int64_t tokens);
  /// As much of the demand as the plan's memory has room for. Its longest text must be within the context.
  GenerationSizes sizes_for(const GenerationDemand& demand) const;
};

/// Throws an InputError, with advice, if nothing fits. That comes before the download where config.json can tell. With
/// several ranks, all call this and get the same budget.
SessionPlan plan_session(const Compute& compute, WeightSource& source, const Needs& needs, const Notify& notify);

class Session {
 public:
  /// Takes the plan's memory and loads the weights. Ops run through `wrapper`, such as a profiler, if there is one.
  Session(SessionPlan plan, WeightSource& source, Backend* wrapper = nullptr);

  const SessionPlan& plan() const { return plan_; }
  Trainer& trainer() { return trainer_; }

  /// Goes on under another plan for the same source and back end, with the weights where they are. False, with no
  /// change, if the plan needs them in another form, or this one's trainer cannot replan.
  bool replan(const SessionPlan& plan);

 private:
  SessionPlan plan_;
  Trainer trainer_;
};

}  // namespace burnish
