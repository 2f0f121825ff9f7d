burnish_tests(report burnish_report)
