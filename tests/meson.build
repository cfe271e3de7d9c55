cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('kernels')
  subdir('unit')
endif
