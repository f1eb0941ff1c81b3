library_sources += files('enrolment.c')
