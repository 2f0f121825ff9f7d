burnish_tests(core burnish_core)
