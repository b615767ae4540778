test_sources += files('cache_test.cpp', 'differential_test.cpp', 'effect_test.cpp', 'order_test.cpp')
