// Fetches a model as the environment directs and prints its folder, for the tests that compare with huggingface_hub.
#include <cstdio>

#include "burnish/error.h"
#include "io/hub.h"

int main(int count, char** arguments) try {
  if (count != 2) throw burnish::Error("usage: hub_fetch MODEL");
  const burnish::ModelFiles model(arguments[1], "", burnish::hub_settings_from_environment());
  model.fetch_weights();
  std::puts(model.folder().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
