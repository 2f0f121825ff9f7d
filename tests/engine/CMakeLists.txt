burnish_tests(engine burnish_engine)
