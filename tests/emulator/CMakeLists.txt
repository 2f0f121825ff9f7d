# Back ends that run the portable GPU kernels on CPU fibres: one with tiles of its own, one with sm_75's, and one for
# each kind of AMD's matrix cores.
add_custom_target(burnish_emulators)
if(CMAKE_CROSSCOMPILING) # They would be emulated twice over.
  return()
endif()

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)

add_library(burnish_fibres STATIC fibres.cpp amd_instructions.cpp nvidia_instructions.cpp host_products.cpp)
target_link_libraries(burnish_fibres PUBLIC burnish_reference PRIVATE Boost::context)
target_include_directories(burnish_fibres PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(burnish_fibres PUBLIC -fno-strict-aliasing PRIVATE -O2) # Kernels move values as wider words.

foreach(cores IN ITEMS "" Turing Cdna Rdna3 Rdna4)
  string(TOLOWER "burnish_emulator_${cores}" target)
  string(REGEX REPLACE "_$" "" target ${target})
  add_library(${target} MODULE emulator_backend.cpp)
  burnish_add_kernels(${target} kernels.cpp)
  target_link_libraries(${target} PRIVATE burnish_fibres)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
  target_compile_options(${target} PRIVATE -O1 -fvisibility=hidden)
  if(cores STREQUAL "Turing")
    target_compile_definitions(${target} PRIVATE BURNISH_TURING)
  elseif(cores)
    target_compile_definitions(${target} PRIVATE BURNISH_MATRIX_CORES=${cores})
  endif()
  add_dependencies(burnish_emulators ${target})
endforeach()

# Kernels that are wrong on purpose, at wave width 64.
burnish_tests(emulator burnish_fibres)
target_compile_definitions(emulator_tests PRIVATE BURNISH_MATRIX_CORES=Cdna)
