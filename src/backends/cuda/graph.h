#pragma once

#include <functional>

#include <cuda_runtime_api.h>

namespace burnish::cuda {

/// Captures what `work` puts on the stream, without running it, and returns what launches all of that at once.
std::function<void()> record_graph(cudaStream_t stream, const std::function<void()>& work);

}  // namespace burnish::cuda
