programs = ['discovery', 'plan']
support = files('objects.c')
