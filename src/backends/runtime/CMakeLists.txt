# The host's side of CUDA and HIP, whose runtimes differ in little but names. Each supplies its own gpu_runtime.h.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(burnish_runtime INTERFACE)
target_sources(burnish_runtime INTERFACE ${sources})
target_link_libraries(burnish_runtime INTERFACE burnish_discovery)
