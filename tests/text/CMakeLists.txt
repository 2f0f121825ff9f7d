burnish_tests(text burnish_text)

add_executable(tokenizer_probe tokenizer_probe.cpp)
target_link_libraries(tokenizer_probe PRIVATE burnish_text)
