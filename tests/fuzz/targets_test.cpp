// Runs the fuzz targets without libFuzzer: on their seeds, and on mutations that are the same each time.
#include "fuzz/targets.h"

#include <filesystem>
#include <string>

#include <gtest/gtest.h>

#include "fuzz/mutator.h"

namespace burnish {
namespace {

void try_seeds_and_mutations(std::string_view name, bool (*target)(std::string_view), int mutations) {
  const auto accepts = [&](const std::string& input) {
    try {
      return target(input);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what() << ", for " << testing::PrintToString(input);
      return false;
    }
  };
  const std::filesystem::path folder = BURNISH_FUZZ_FOLDER;
  const std::vector<std::string> seeds = read_seeds(folder / "seeds" / name);
  for (const std::string& seed : seeds) EXPECT_TRUE(accepts(seed)) << seed;

  const std::vector<std::string> words = read_dictionary(folder / "dictionaries" / name);
  int accepted = 0;
  for (int key = 0; key < mutations; ++key) accepted += accepts(mutate(seeds, words, key)) ? 1 : 0;
  // Both outcomes must be common, or else some properties are hardly ever checked.
  EXPECT_GT(accepted, mutations / 25);
  EXPECT_GT(mutations - accepted, mutations / 25);
}

TEST(Fuzz, Config) { try_seeds_and_mutations("config", fuzz_config, 600); }
TEST(Fuzz, Csv) { try_seeds_and_mutations("csv", fuzz_csv, 2000); }
TEST(Fuzz, Image) { try_seeds_and_mutations("image", fuzz_image, 5000); }
TEST(Fuzz, Jinja) { try_seeds_and_mutations("jinja", fuzz_jinja, 3000); }
TEST(Fuzz, Safetensors) { try_seeds_and_mutations("safetensors", fuzz_safetensors, 1500); }
TEST(Fuzz, Tokenizer) { try_seeds_and_mutations("tokenizer", fuzz_tokenizer, 2000); }

}  // namespace
}  // namespace burnish
