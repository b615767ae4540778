if asio_dep.found()
  test_sources += files('asio_server_test.cpp', 'asio_test.cpp')
  test_depends += asio_server
  test_env += {'CUDRIVE_ASIO_SERVER': asio_server.full_path()}
else
  test_sources += files('no_asio_test.cpp')
endif

test_sources += files('native_handle_test.cpp', 'programs_test.cpp', 'stdexec_test.cpp')
has_dlpack = cpp.has_header(dlpack_header, dependencies: cuda_headers)
test_sources += files(has_dlpack ? 'dlpack_test.cpp' : 'no_dlpack_test.cpp')

# NVTX includes windows.h there, whose macros would reach the other files of a unity build.
if not windows
  test_sources += files('nvtx_test.cpp')
  # These three pass file descriptors, or open Linux's loaders.
  test_sources += files('external_test.cpp', 'opengl_test.cpp', 'vulkan_test.cpp')
endif
foreach folder : unsanitized ? ['lib', 'lib64'] : []
  if fs.is_file(toolkit / folder / 'libcupti.so')
    test_env += {'CUPTI_FILE': toolkit / folder / 'libcupti.so'}
  endif
endforeach

test_env += {'PYTORCH_SCRIPT': meson.project_source_root() / 'examples/pytorch/round_trip.py'}

if nvcc.found() and gpu_examples and not meson.is_cross_build()
  nvcc_cases = custom_target(
    input: 'nvcc_cases.cu',
    output: 'nvcc_cases',
    depfile: 'nvcc_cases.d',
    command: [nvcc, '-std=c++20', '-arch=compute_75', '-I', meson.project_source_root() / 'include',
              '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
    build_by_default: true,
  )
  test_depends += nvcc_cases
  test_env += {'NVCC_CASES': nvcc_cases.full_path()}
endif
