burnish_tests(data burnish_data PkgConfig::COMPRESSION)
