test_sources += files('entropy_test.cpp', 'examples_test.cpp')
foreach name, program : examples
  test_depends += program
  test_env += {'EXAMPLE_' + name.to_upper(): program.full_path()}
endforeach
if get_option('b_coverage')
  test_env += {'EXAMPLES_INSTRUMENTED': '1'}
endif
