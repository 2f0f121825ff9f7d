#include "weights/base_weights.h"

#include <algorithm>
#include <fstream>

#include "support/testing.h"
#include "weights/configs.h"
#include "weights/lora.h"
#include "weights/stored_model.h"
#include "weights/unlearned_rows.h"

namespace burnish {
namespace {

class BaseWeightsTest : public testing::Test {
 protected:
  void choose(const ModelConfig& chosen, const NameLayout& layout = kTextLayout) {
    config = chosen;
    tensors = tensors_of({.decoder = config.decoder}, layout, false);
  }

  BaseWeights open(DType dtype = DType::F32) const {
    save_tensors(folder.path() / kWeightsFile, tensors, dtype);
    return {folder.path(), config};
  }

  /// With adapters, so that the weights are strided parts of wider matrices.
  bool loads(const TestTensors& expected, const NameLayout& layout, DType stored = DType::F32,
             DType used = DType::F32) const {
    const Lora lora = choose_lora(config, {.rank = 2, .alpha = 1, .target_linear = true});
    ModelOnHost host({.decoder = config.decoder, .adapters = lora.specs(), .dtype = used});
    open(stored).load(host.decoder.parameters(), host.backend);
    return host.holds(expected, layout);
  }

  TemporaryFolder folder;
  ModelConfig config;
  TestTensors tensors;
};

TEST_F(BaseWeightsTest, ConvertsBetweenTypes) {
  choose(tiny_config("llama", R"(, "attention_bias": true, "mlp_bias": true)"));
  EXPECT_EQ(tensors.at("model.layers.1.mlp.up_proj.bias").shape, Shape{12});
  for (const DType stored : {DType::F32, DType::BF16}) {
    for (const DType used : {DType::F32, DType::BF16}) EXPECT_TRUE(loads(tensors, kTextLayout, stored, used));
  }
}

TEST_F(BaseWeightsTest, LoadsALargeMatrixInPiecesAndKeepsNoneResident) {
  choose(tiny_config("llama", R"(, "vocab_size": 300000, "tie_word_embeddings": true)"));
  ModelOnHost host({.decoder = config.decoder, .dtype = DType::BF16});
  const BaseWeights weights = open();
  weights.load(host.decoder.parameters(), host.backend);
  EXPECT_TRUE(host.holds(tensors, kTextLayout));

  std::ifstream mappings("/proc/self/smaps");
  std::string word;
  while (mappings >> word && !word.ends_with(kWeightsFile)) {
  }
  while (mappings >> word && word != "Rss:") {
  }
  int64_t resident_kib = -1;
  ASSERT_TRUE(mappings >> resident_kib);
  EXPECT_LE(resident_kib, 2048);  // The file has 9,375.
}

TEST_F(BaseWeightsTest, FindsGemmasTextModelUnderEachName) {
  for (const NameLayout& layout : kNameLayouts) {
    choose(tiny_config("gemma3"), layout);
    const TestTensors text = tensors;
    tensors["vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.weight"] = {{1}, {1}};
    tensors["model.multi_modal_projector.mm_input_projection_weight"] = {{1}, {1}};
    EXPECT_TRUE(loads(text, layout)) << layout.decoder;
  }
  EXPECT_TRUE(tensors.contains("language_model.model.layers.1.pre_feedforward_layernorm.weight"));
}

TEST_F(BaseWeightsTest, TiedEmbeddingsStayOneMatrix) {
  choose(tiny_config("qwen3", R"(, "tie_word_embeddings": true)"));
  const TestTensors once = tensors;
  EXPECT_FALSE(tensors.contains("lm_head.weight"));
  tensors["lm_head.weight"] = tensors.at("model.embed_tokens.weight");
  EXPECT_TRUE(loads(once, kTextLayout));

  tensors.at("model.embed_tokens.weight").values.back() += 1;
  EXPECT_TRUE(is_refused([&] { open(); }, {"`lm_head.weight` differs", "tie_word_embeddings"}));

  tensors.erase("model.embed_tokens.weight");
  EXPECT_TRUE(loads(once, kTextLayout));
}

TEST_F(BaseWeightsTest, RefusesWhatDoesNotMatchTheConfig) {
  choose(tiny_config("llama"));
  tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {{2}, {1, 0.01F}};
  EXPECT_NO_THROW(open());

  tensors["model.layers.0.self_attn.q_proj.bias"] = {{1}, {1}};
  EXPECT_TRUE(is_refused([&] { open(); }, {"model.safetensors", "`model.layers.0.self_attn.q_proj.bias`", "no place"}));
  tensors.erase("lm_head.weight");
  EXPECT_TRUE(is_refused([&] { open(); }, {"lacks tensor `lm_head.weight`"}));
  tensors.at("model.layers.1.mlp.up_proj.weight").shape = {8, 12};
  EXPECT_TRUE(is_refused([&] { open(); }, {"up_proj.weight` has shape [8, 12]", "calls for [12, 8]"}));
}

TEST_F(BaseWeightsTest, FindsUnlearnedRows) {
  choose(tiny_config("llama"));
  std::vector<float>& embedding = tensors.at("model.embed_tokens.weight").values;
  std::fill(embedding.begin() + 8 * 16, embedding.end(), 0.0F);
  embedding[8 * 17 + 7] = 1e-3F;
  embedding[8 * 18] = -1e-21F;
  for (int column = 0; column < 8; ++column) {
    embedding[8 * 2 + column] = embedding[8 * 4 + column] = column % 2 == 0 ? 3.0F : -5.0F;
    embedding[8 * 3 + column] = 1.02F * embedding[8 * 2 + column];
    embedding[8 * 4 + column] *= 1.2F;
  }
  const BaseWeights weights = open(DType::BF16);
  const StoredTensor& matrix = *weights.vocabulary_matrix(paths::kEmbedding);
  EXPECT_EQ(zero_rows(matrix, std::vector{0, 17, 18, 19, 1000}), (std::vector{18, 19}));
  EXPECT_EQ(rows_with_twins(matrix, std::vector{2, 4, 17}), (std::vector{2}));
}

}  // namespace
}  // namespace burnish
