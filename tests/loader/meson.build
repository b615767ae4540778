# Without sanitizers, which do not work in a set-uid program.
bare = ['b_sanitize=none']

fake_driver = shared_module('fake_driver', 'fake_driver.cpp', include_directories: '..',
                            dependencies: cuda_headers, override_options: bare)
fake_nvrtc = shared_module('fake_nvrtc', 'fake_nvrtc.cpp', include_directories: '..',
                           dependencies: cuda_headers, override_options: bare)
fake_compilers = shared_module('fake_compilers', 'fake_compilers.cpp', include_directories: '..',
                               override_options: bare)
fake_old_nvjitlink = shared_module('fake_old_nvjitlink', 'fake_compilers.cpp',
                                   cpp_args: '-DFAKE_OLD', include_directories: '..',
                                   override_options: bare)
loader_probe = executable('probe', 'probe.cpp', cpp_args: '-fno-exceptions',
                          dependencies: cudrive_dep, override_options: bare)

test_sources += files('binding_test.cpp', 'failure_test.cpp')
if not windows
  fake_cufile = shared_module('fake_cufile', 'fake_cufile.cpp', include_directories: '..',
                              override_options: bare)
  test_sources += files('compilers_test.cpp', 'cufile_test.cpp', 'installation_test.cpp',
                        'nvml_test.cpp', 'order_test.cpp', 'search_test.cpp')
  test_depends += fake_cufile
  test_env += {'FAKE_CUFILE_FILE': fake_cufile.full_path()}
endif
test_depends += [fake_driver, fake_nvrtc, fake_compilers, fake_old_nvjitlink, loader_probe]
test_depends += examples['cudrive_info']
test_env += {
  'FAKE_DRIVER_FILE': fake_driver.full_path(),
  'FAKE_NVRTC_FILE': fake_nvrtc.full_path(),
  'FAKE_COMPILERS_FILE': fake_compilers.full_path(),
  'FAKE_OLD_NVJITLINK_FILE': fake_old_nvjitlink.full_path(),
  'DEPS_FOLDER': meson.project_source_root() / '.deps',
  'CUDRIVE_INFO': examples['cudrive_info'].full_path(),
  'LOADER_PROBE': loader_probe.full_path(),
}
