library_sources += files(
  'cluster.c',
  'exclusions.c',
  'explain_policies.c',
  'explanation.c',
  'explanation_text.c',
  'get.c',
  'question.c',
  'view.c',
  'why.c',
)
