burnish_tests(commands burnish_commands)
target_compile_definitions(commands_tests PRIVATE STORED_RUN="${PROJECT_SOURCE_DIR}/tests/data/version-1")
add_dependencies(commands_tests burnish_cpu)
