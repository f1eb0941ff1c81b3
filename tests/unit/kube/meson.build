programs = ['enrolment', 'manifest', 'selector', 'store', 'validate', 'yaml']
support = files('support.c')
