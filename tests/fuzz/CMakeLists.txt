find_package(ZLIB REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS targets/*.cpp)

if(NOT BURNISH_FUZZ)
  burnish_tests(fuzz burnish_config burnish_images ZLIB::ZLIB)
  target_sources(fuzz_tests PRIVATE ${sources} mutator.cpp)
  target_compile_definitions(fuzz_tests PRIVATE BURNISH_FUZZ_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
  return()
endif()

# add_fuzzer(<name> <library>) makes the program fuzz_<name>, which calls the function of that name.
function(add_fuzzer name library)
  add_executable(fuzz_${name} libfuzzer_main.cpp targets/${name}.cpp)
  target_compile_definitions(fuzz_${name} PRIVATE BURNISH_FUZZ_TARGET=fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE ${library} burnish_test_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

add_fuzzer(config burnish_config)
add_fuzzer(csv burnish_data)
add_fuzzer(image "burnish_images;ZLIB::ZLIB")
add_fuzzer(jinja burnish_text)
add_fuzzer(safetensors burnish_io)
add_fuzzer(tokenizer burnish_text)
