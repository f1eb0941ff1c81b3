programs = [
  'answers',
  'election',
  'enrolment',
  'kubeconfig',
  'manifest',
  'progress',
  'selector',
  'splitter',
  'store',
  'url',
  'validate',
  'yaml',
]
support = files('support.c')
