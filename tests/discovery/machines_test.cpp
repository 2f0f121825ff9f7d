// Machines as their owners have reported them. tests/check/devices_test.cpp has their memory budgets.
#include <map>

#include "backends/discovery/libraries.h"
#include "backends/discovery/nvidia.h"
#include "burnish/error.h"
#include "support/testing.h"

namespace burnish::discovery {
namespace {

namespace fs = std::filesystem;

constexpr CudaSoftware kRelease{12040, 12090, "75-real 80-real 86-real 89-real 90 100-real 120-real"};

std::string error_of(const std::function<void()>& action) try {
  action();
  return {};
} catch (const Error& error) {
  return error.what();
}

std::string problem_of(const char* architecture, const CudaSoftware& cuda) {
  return error_of([&] {
    check_driver(cuda);
    check_code_for({.name = "card", .architecture = architecture}, cuda);
  });
}

TEST(NvidiaCode, AReleaseRunsOnEachCardUnderADriverOlderThanItsToolkit) {
  for (const char* card :
       {"sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120", "sm_121"})
    EXPECT_EQ(problem_of(card, kRelease), "") << card;
  EXPECT_EQ(problem_of("sm_70", kRelease), "the card is sm_70, and Burnish needs sm_75 or newer");
  EXPECT_EQ(problem_of("sm_130", {14000, kRelease.toolkit, kRelease.built}), "");
}

TEST(NvidiaCode, PtxNeedsADriverAsNewAsItsToolkit) {
  EXPECT_EQ(problem_of("sm_120", {13020, 13020, "80 90-real"}), "");
  EXPECT_EQ(problem_of("sm_120", {13000, 13020, "80 90-real"}),
            "this build has only PTX of CUDA 13.2 for the card, and a driver for CUDA 13.0 cannot compile that; update "
            "the driver, or run `scripts/build -DCMAKE_CUDA_ARCHITECTURES=120`");
  EXPECT_NE(problem_of("sm_75", {13000, 13020, "75-virtual"}), "");
}

TEST(NvidiaCode, MachineCodeServesNeitherOlderCardsNorAnotherGeneration) {
  for (const char* card : {"sm_75", "sm_80", "sm_90"})
    EXPECT_NE(problem_of(card, {13000, 13000, "86-real 100"}).find("only for 86-real 100"), std::string::npos) << card;
  EXPECT_EQ(problem_of("sm_90", {0, 13000, "90"}), "no NVIDIA driver is installed");
  EXPECT_TRUE(problem_of("sm_90", {12080, 13000, "90"}).starts_with("the NVIDIA driver is for CUDA 12.8, but"));
}

TEST(NvidiaCode, BlackwellPassesOverAnOlderCublas) {
  EXPECT_THROW(check_cublas_for({.architecture = "sm_120"}, 120604), Error);
  EXPECT_NO_THROW(check_cublas_for({.architecture = "sm_120"}, 120804));
  EXPECT_NO_THROW(check_cublas_for({.architecture = "sm_75"}, 120103));
}

std::vector<int> chosen_of(const std::vector<GpuFacts>& visible) {
  std::vector<int> indices;
  const auto check = [](const GpuFacts& gpu) {
    if (gpu.name.starts_with("old")) throw Error(gpu.name);
  };
  for (const GpuFacts& gpu : gpus_to_use(visible, check)) indices.push_back(gpu.index);
  return indices;
}

TEST(GpuChoice, ACardWinsOverTheProcessorsGraphicsInEitherOrder) {
  EXPECT_EQ(chosen_of({{0, "Ryzen", "gfx1036", true}, {1, "Radeon", "gfx1100"}}), std::vector{1});
  EXPECT_EQ(chosen_of({{0, "Radeon", "gfx1100"}, {1, "Ryzen", "gfx1103", true}}), std::vector{0});
  EXPECT_EQ(chosen_of({{0, "Strix Halo", "gfx1151", true}}), std::vector{0});
  EXPECT_EQ(error_of([] { chosen_of({{0, "Ryzen", "gfx1103", true}, {1, "old Radeon", "gfx803"}}); }), "old Radeon");
}

TEST(GpuChoice, AnOldCardForTheDisplayIsLeftOut) {
  EXPECT_EQ(chosen_of({{0, "RTX", "sm_89"}, {1, "old GTX", "sm_61"}, {2, "RTX", "sm_89"}}), (std::vector{0, 2}));
}

TEST(GpuChoice, ASmallOrOldCardDoesNotJoinTheBestUnasked) {
  const auto best_of = [](std::vector<GpuFacts> gpus) {
    std::string names;
    gpus.resize(put_best_first(gpus));
    for (const GpuFacts& gpu : gpus) names += gpu.name + ";";
    return names;
  };
  const auto card = [](const char* name, const char* architecture, int64_t gibibytes) {
    return GpuFacts{.name = name, .architecture = architecture, .total_memory = gibibytes << 30};
  };
  EXPECT_EQ(best_of({card("2060", "sm_75", 6), card("4090", "sm_89", 24)}), "4090;");
  EXPECT_EQ(best_of({card("4090", "sm_89", 24), card("Titan", "sm_75", 24), card("3060", "sm_86", 12)}), "4090;");
  EXPECT_EQ(best_of({card("3090", "sm_86", 23), card("4090", "sm_89", 24)}), "3090;4090;");
}

class Libraries : public testing::Test {
 protected:
  std::vector<fs::path> places(const std::vector<LibraryFile>& files, const fs::path& module = {}) {
    const auto environment = [this](const char* name) {
      return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
    };
    return nvidia_library_places(files, {module, environment, root.path()});
  }

  TemporaryFolder root;
  std::map<std::string, std::string> variables;
};

TEST_F(Libraries, ColabHasCublasInTheSystemsPythonAndInAToolkit) {
  const fs::path of_pip = root.write("usr/local/lib/python3.12/dist-packages/nvidia/cublas/lib/libcublasLt.so.12", "");
  const fs::path of_toolkit = root.write("usr/local/cuda/lib64/libcublasLt.so.12", "");
  EXPECT_EQ(places(cublas_files(12040)), (std::vector<fs::path>{"libcublasLt.so.12", of_toolkit, of_pip}));

  const fs::path package = root.write("usr/local/lib/python3.12/dist-packages/burnish/__init__.py", "").parent_path();
  EXPECT_EQ(places(cublas_files(12040), package / "lib/libburnish_cuda.so"),
            (std::vector<fs::path>{of_pip, "libcublasLt.so.12", of_toolkit}));
}

TEST_F(Libraries, TheLoadersPathIsTriedByItsFiles) {
  const fs::path file = root.write("modules/cuda/libcublasLt.so.12", "");
  variables["LD_LIBRARY_PATH"] = ".::" + file.parent_path().string();
  EXPECT_EQ(places(cublas_files(12080)), (std::vector<fs::path>{file, "libcublasLt.so.12"}));
}

TEST_F(Libraries, Cublas13IsOnlyForItsOwnDrivers) {
  const fs::path file = root.write("env/lib/python3.11/site-packages/nvidia/cu13/lib/libcublasLt.so.13", "");
  variables["PATH"] = "/nowhere/bin:" + (root.path() / "env/bin").string();
  EXPECT_EQ(places(cublas_files(13000)), (std::vector<fs::path>{"libcublasLt.so.13", "libcublasLt.so.12", file}));
  EXPECT_EQ(places(cublas_files(12090)), std::vector<fs::path>{"libcublasLt.so.12"});
}

TEST_F(Libraries, NcclIsFoundInTheUsersSiteButNeverByARelativePath) {
  const fs::path file = root.write("home/.local/lib/python3.10/site-packages/nvidia/nccl/lib/libnccl.so.2", "");
  variables["PATH"] = fs::relative(root.path() / "home/.local").string() + "/bin";
  EXPECT_EQ(places({kNccl}).size(), 1U);
  variables["HOME"] = root.path() / "home";
  EXPECT_EQ(places({kNccl}).back(), file);
}

TEST_F(Libraries, RocmsBelongToTheRuntimeThatIsLoaded) {
  root.write("site/torch/lib/librccl.so.1", "");
  const fs::path runtime = root.write("site/_rocm_sdk_core/lib/libamdhip64.so.7", "");
  const fs::path file = root.write("site/_rocm_sdk_libraries_gfx1151/lib/librccl.so.1", "");
  EXPECT_EQ(rocm_library_places("librccl.so.1", runtime), (std::vector<fs::path>{file, "librccl.so.1"}));
}

TEST_F(Libraries, ACopyThatFailsIsPassedOverAndExplainsMoreThanAMissingOne) {
  fs::path used;
  const auto use = [&](const fs::path& place) {
    if (place != "/good") throw Error(place.string());
    used = place;
  };
  use_first_of({"bare", "/bad", "/good", "/worse"}, use);
  EXPECT_EQ(used, "/good");
  EXPECT_EQ(error_of([&] { use_first_of({"bare", "/bad", "/worse"}, use); }), "/bad");
}

}  // namespace
}  // namespace burnish::discovery
