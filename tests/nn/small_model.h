// Small decoders with random weights, for the tests of the modules and of the training step.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "train/trainer.h"

namespace burnish {

/// "reference", or the name of a module.
std::unique_ptr<Backend> make_backend(const std::string& name, int threads = 2, bool bf16_products = false);

/// The same, for an emulator with these words in BURNISH_EMULATE.
std::unique_ptr<Backend> make_emulated(const std::string& name, const std::string& words, bool fp16_products = false);

/// Tests that run on the reference and on the CPU back end.
class OnHost : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Backend> backend = make_backend(GetParam());
};

#define BURNISH_TEST_ON_HOST(suite)                                      \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("reference", "cpu"), \
                           [](const auto& instance) { return instance.param; })

/// Two layers in Llama's style, with adapters of rank 2 on every projection.
ModelSpec plain_model();

/// Every option at once: QK-norm, post-norms, biases, a window, two RoPE tables, GELU, a tied head, dropout, and
/// adapters of mixed ranks on some of the projections.
ModelSpec elaborate_model();

/// Experts in both layers, one as in gpt-oss and one as in Qwen3-MoE, with adapters; sinks; and fused projections. Its
/// sizes suit the fast kernels.
ModelSpec expert_model(DType dtype = DType::F32);

/// Layers of one block and of three, with modules at paths of their own: no norm before a branch, scales, norms over
/// all heads, and queries that grow with their position. Its sizes suit the fast kernels.
ModelSpec uneven_model(DType dtype = DType::F32);

/// A layer each of DeltaNet, gated attention, convolution and latent attention, the last without an MLP. Its sizes,
/// like those of the next two, suit the fast kernels.
ModelSpec hybrid_model(DType dtype = DType::F32);

/// As the small Gemma 4: per-layer embeddings, values from keys, two layers that read the first one's keys, a scale
/// after each layer, and capped logits.
ModelSpec sharing_model(DType dtype = DType::F32);

/// Experts beside a shared one, in three blocks: as in Qwen3.5, GLM and Gemma 4.
ModelSpec shared_expert_model(DType dtype = DType::F32);

/// The model with all its own parameters trained, beside any adapters.
ModelSpec fully_trained(ModelSpec model);

/// Samples that own their tokens.
class Rows {
 public:
  Rows() = default;
  /// Random tokens below 10, all trained.
  Rows(const std::vector<int64_t>& lengths, uint64_t key);
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  void add(const std::vector<int32_t>& ids, const std::vector<int32_t>& labels, OwnedImages images = {});
  operator std::span<const Sample>() const { return samples_; }
  const Sample& operator[](size_t index) const { return samples_.at(index); }

 private:
  std::deque<std::vector<int32_t>> storage_;
  std::deque<OwnedImages> images_;
  std::vector<Sample> samples_;
};

inline constexpr Plan kOnePass{.longest_sample = 16, .pass_tokens = 64, .head_rows = 63};

/// A trainer with exactly the memory that these sizes need. Its arena starts full of NaN, and all its parameters are
/// random and large enough to matter, B included.
class SmallTrainer : public Trainer {
 public:
  SmallTrainer(Backend& backend, const ModelSpec& model, const Plan& sizes = kOnePass,
               const TrainerOptions& options = {}, int generators = 0);

  const Parameters& parameters() const { return decoder().parameters(); }
  Tensor parameter(Site site, Role role = Role::Weight) const;
  std::vector<float> values() { return device().read(parameters().values()); }
  std::vector<float> gradients() { return device().read(parameters().gradients()); }
  void fill(const Tensor& tensor, float value) { device().write(std::vector<float>(tensor.size(), value), tensor); }
};

testing::AssertionResult have_same_bits(std::span<const float> left, std::span<const float> right);

/// |actual - expected| / |expected|, in the Euclidean norm.
double relative_distance(std::span<const float> actual, std::span<const float> expected);

}  // namespace burnish
