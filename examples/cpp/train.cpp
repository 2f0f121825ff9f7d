// Trains the config that its argument names, and prints each step's loss.
#include <cstdio>

#include <burnish/commands.h>

namespace {

class Printer final : public burnish::Observer {
  void on_step(const burnish::StepReport& report) override {
    std::printf("step %d: loss %.4f\n", static_cast<int>(report.step), report.loss);
  }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: train CONFIG\n", stderr);
    return 2;
  }
  try {
    Printer printer;
    burnish::train({.file = argv[1]}, printer);
  } catch (const burnish::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
