test_sources += files('launch_options_test.cpp', 'launch_test.cpp')

nvcc = find_program('nvcc', required: false)
if nvcc.found()
  fatbin = custom_target(
    input: 'nothing.cu',
    output: 'nothing.fatbin',
    command: [nvcc, '--fatbin', '-arch=compute_75', '@INPUT@', '-o', '@OUTPUT@'],
    build_by_default: true,
  )
  test_depends += fatbin
  test_env += {'CUDRIVE_TEST_FATBIN': fatbin.full_path()}
endif
