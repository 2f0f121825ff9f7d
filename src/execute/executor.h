#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/sample.h"
#include "execute/generation_runner.h"
#include "execute/plan.h"
#include "execute/sweep.h"
#include "execute/weight_shards.h"
#include "nn/decoder.h"

namespace burnish {

/// A model on a device, with all the memory that its plan needs. Nothing is allocated there while a plan lasts.
/// On several ranks, all make the same calls with the same samples, and all get the same results.
class Executor {
 public:
  /// The caller writes the parameters, and may overwrite the trainable ones at any time between calls. `ranks` are
  /// connected, and as many as `sharding` says. Without them it takes the memory of one rank, for the planner.
  /// With `can_replan`, which is for one rank, the model and the room for its work are two allocations.
  Executor(Backend& backend, const ModelSpec& model, const Plan& plan, const Sharding& sharding = {},
           Ranks* ranks = nullptr, bool can_replan = false);

  Device& device() { return room_ ? *room_ : device_; }
  const Decoder& decoder() const { return decoder_; }
  Ranks& ranks() { return ranks_; }

  /// Must come before a sweep whenever trainable values have changed.
  void prepare();

  /// Each rank runs its share of the samples. Without `sweep.weigh`, it returns the sum of all the targets'
  /// log-probabilities. With it, that hears only of this rank's samples.
  double run(std::span<const Sample> samples, const Sweep& sweep);

  /// Starts to decode this rank's share of these samples' images, for a later sweep. It replaces the call before.
  void read_ahead(std::span<const Sample> samples);
  /// Keeps so many bytes of a frozen tower's results in the host's memory, for images that come again. It changes no
  /// bit.
  void keep_image_vectors(int64_t bytes);

  /// [rows, vocabulary]: the logits that follow each of the last `rows` of `tokens`.
  std::vector<float> logits(std::span<const int32_t> tokens, int64_t rows = 1, const Images& images = {});

  /// For the weights as they are now, on one rank. The plan must be for a Workload with as many as live at once.
  /// Without `sizes`, it has the plan's.
  GenerationRunner generation_runner(bool adapters_off = false, std::optional<GenerationSizes> sizes = {});

  /// Whether the model could stay where it is under this plan.
  bool can_replan(const Plan& plan) const {
    return can_replan_ && plan.longest_sample <= positions_ && plan.table_on_host == plan_.table_on_host;
  }

 protected:
  /// With `can_replan`: the first frees all but the model, and the second takes the rest of a plan's memory.
  void release_room() { room_.reset(); }
  void take_room(const Plan& plan);

  const ModelSpec& model() const { return model_; }
  /// For the planner: the first takes other sizes, and the second starts again as if the weights had just been written.
  void adopt(const Plan& plan) { plan_ = plan; }
  void reload() { decoder_.reload(); }
  /// Likewise: see PassOptions::pretended_tokens.
  void pretend_to_share(int64_t tokens) { pretended_tokens_ = tokens; }
  /// Likewise: each pass takes the room that it would if all its tokens were images'.
  void pretend_images(bool pretends) { pretends_images_ = pretends; }

 private:
  bool run_pass(std::span<const Sample> samples, std::span<const int64_t> indices, const Sweep& sweep,
                const Tensor& total);
  /// Of this rank's share, pass by pass.
  std::vector<SourcedImage> images_in(std::span<const Sample> samples, bool shares_prompts) const;
  Retention retention(bool trains) const {
    return {plan_.recomputed, plan_.offloaded, plan_.mlp_rows, plan_.keeps_branches, !trains, plan_.kept_scores};
  }

  Plan plan_;
  ModelSpec model_;
  Ranks alone_;
  Ranks& ranks_;
  bool can_replan_;
  int64_t positions_;  ///< That the rotations cover.
  int64_t pretended_tokens_ = 0;
  bool pretends_images_ = false;
  Device device_;
  std::optional<Device> room_;
  Decoder decoder_;
  std::optional<WeightShards> weights_;
  std::shared_ptr<ImageEncoder> encoder_;  ///< If the model has a tower.
  std::vector<SourcedImage> upcoming_;
  std::function<void()> recorded_prepare_;  ///< Empty until the second call, and where it cannot be recorded.
};

}  // namespace burnish
