subdir('kernel')

library_sources += files()
