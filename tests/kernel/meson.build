test_sources += files('borrowed_test.cpp', 'launch_options_test.cpp', 'launch_test.cpp', 'signature_test.cpp')

test_sources += files('styles_test.cpp')
test_env += {'STYLES_SOURCE': meson.current_source_dir() / 'styles.cu'}

nvcc = find_program('nvcc', required: false)
if nvcc.found()
  fatbin = custom_target(
    input: 'nothing.cu',
    output: 'nothing.fatbin',
    command: [nvcc, '--fatbin', '-arch=compute_75', '@INPUT@', '-o', '@OUTPUT@'],
    build_by_default: true,
  )
  if unsanitized
    styles = custom_target(
      input: 'styles.cu',
      output: 'styles.fatbin',
      command: [nvcc, '--fatbin', '-std=c++20', '--expt-relaxed-constexpr', '-arch=compute_75',
                '@INPUT@', '-o', '@OUTPUT@'],
      build_by_default: true,
    )
    test_depends += styles
    test_env += {'STYLES_FATBIN': styles.full_path()}
  endif
  test_depends += fatbin
  test_env += {'CUDRIVE_TEST_FATBIN': fatbin.full_path()}
endif
