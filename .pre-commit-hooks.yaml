- id: opwright-cann-check
  name: check CANN operator definitions
  entry: opwright cann check
  language: python
  files: \.(h|hpp|cc|cpp|json|ini)$
  # A changed file is checked against the operator's other files, changed or not.
  pass_filenames: false
  args: [.]
