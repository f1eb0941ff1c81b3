subdir('path')

library_sources += files()
