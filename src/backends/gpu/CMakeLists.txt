# The portable kernels. Each platform compiles them with its own compiler and its own gpu_platform.h.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(burnish_gpu INTERFACE)
target_sources(burnish_gpu INTERFACE ${sources})
target_link_libraries(burnish_gpu INTERFACE burnish_ops)
