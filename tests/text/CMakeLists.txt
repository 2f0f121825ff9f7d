burnish_tests(text burnish_text)
