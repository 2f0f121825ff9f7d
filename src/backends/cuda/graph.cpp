#include "backends/cuda/graph.h"

#include <memory>

#include "backends/runtime/handles.h"

namespace burnish::cuda {

std::function<void()> record_graph(cudaStream_t stream, const std::function<void()>& work) {
  runtime::check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "start to record a step");
  runtime::Handle<cudaGraph_t, cudaGraphDestroy> graph;
  const auto end_capture = [&] {
    cudaGraph_t captured = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream, &captured);
    graph.reset(captured);
    return status;
  };
  try {
    work();
  } catch (...) {
    static_cast<void>(end_capture());
    throw;
  }
  runtime::check(end_capture(), "record a step");

  cudaGraphExec_t made = nullptr;
  runtime::check(cudaGraphInstantiateWithFlags(&made, graph.get(), 0), "prepare a recorded step");
  const std::shared_ptr<CUgraphExec_st> launchable(made, runtime::Releaser<cudaGraphExecDestroy>());
  return [stream, launchable] { runtime::check(cudaGraphLaunch(launchable.get(), stream), "launch a recorded step"); };
}

}  // namespace burnish::cuda
