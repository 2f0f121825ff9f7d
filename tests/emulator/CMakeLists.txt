# A back end that runs the portable GPU kernels on CPU fibres.
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)

burnish_module(emulator burnish_gpu burnish_reference Boost::context)
target_include_directories(burnish_emulator PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(burnish_emulator PRIVATE -O1 -fno-strict-aliasing) # Kernels move values as wider words.
