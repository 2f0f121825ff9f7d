#include "data/held_out.h"

#include "data/data_fixture.h"

namespace burnish {
namespace {

using Texts = std::vector<std::string>;

class HeldOut : public DataTest {
 protected:
  /// A file with one row for each letter.
  DatasetOptions rows(std::string_view name, std::string_view letters) const {
    std::string lines;
    for (const char letter : letters) lines += std::string{letter, '\n'};
    return {.path = folder.write(name, lines), .format = CompletionFormat{}};
  }

  static std::string letters_of(const Dataset& samples) {
    std::string letters;
    for (int64_t index = 0; index < samples.size(); ++index) letters += static_cast<char>(samples[index].input_ids[1]);
    return letters;
  }

  std::string tested(const DatasetOptions& training, const DatasetOptions& testing) {
    LoadedData test = load_all({testing});
    drop_trained_samples(test, std::span(&testing, 1), load_all({training}).samples, std::span(&training, 1));
    EXPECT_EQ(test.audit.kept, test.samples.size());
    return letters_of(test.samples);
  }
};

TEST_F(HeldOut, NoSeedHoldsOutASampleThatIsAlsoTrainedOn) {
  const Dataset samples = load_all({rows("rows.txt", "aaaaaabbbcd")}).samples;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(letters_of(split_for_validation(samples, 2, seed).validation), "cd");
    const auto [train, validation] = split_for_validation(samples, 4, seed);
    EXPECT_EQ(train.size() + validation.size(), samples.size());
    EXPECT_EQ(letters_of(train).find_first_of(letters_of(validation)), std::string::npos);
    EXPECT_FALSE(train.empty());
  }
  EXPECT_EQ(letters_of(split_for_validation(samples, 3, std::nullopt, true).validation), "bcd");
  EXPECT_TRUE(is_refused([&] { split_for_validation(load_all({rows("same.txt", "aaa")}).samples, 0.3, 1); },
                         {"all 3 samples are the same"}));
}

TEST_F(HeldOut, TestSamplesThatAreTrainedOnAreDroppedUnlessTheirFileIsNamedForBoth) {
  const DatasetOptions training = rows("set/train.txt", "abca");
  EXPECT_EQ(tested(training, rows("test.txt", "xbya")), "xy");
  EXPECT_EQ(tested(training, training), "abca");

  DatasetOptions start = training;
  DatasetOptions end = training;
  start.split = "train[:2]";
  end.split = "train[2:]";
  EXPECT_EQ(tested(start, end), "c");

  const DatasetOptions falls_back{
      .path = folder.path() / "set", .format = CompletionFormat{}, .is_for_evaluation = true};
  EXPECT_TRUE(is_refused([&] { tested(training, falls_back); }, {"every sample of `test_datasets`", "train.txt:1"}));
}

}  // namespace
}  // namespace burnish
