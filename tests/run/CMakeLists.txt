burnish_tests(run burnish_run)
