test_sources += files('order_test.cpp', 'random_programs_test.cpp', 'view_test.cpp')
