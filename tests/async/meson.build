test_sources += files('backoff_test.cpp', 'channel_test.cpp', 'errors_test.cpp', 'exit_test.cpp',
                      'load_test.cpp', 'race_test.cpp', 'request_test.cpp', 'stress_test.cpp',
                      'task_test.cpp', 'wait_test.cpp', 'when_any_test.cpp')
