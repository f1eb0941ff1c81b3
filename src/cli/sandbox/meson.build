library_sources += files('sandbox.c')
