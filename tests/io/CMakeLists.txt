burnish_tests(io burnish_io)
