burnish_tests(config burnish_config)
