test_sources += files('full_stream_test.cpp', 'order_test.cpp', 'random_programs_test.cpp',
                      'stall_test.cpp', 'view_test.cpp')
