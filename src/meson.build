error_library = static_library('error', 'base/error.c', include_directories: includes, pic: true)
subdir('backend')
