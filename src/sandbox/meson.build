subdir('plan')

library_sources += files('location.c')
