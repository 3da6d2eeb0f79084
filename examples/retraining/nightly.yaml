source:
  model: exports         # a folder of dated exports: the newest finished one is taken
  max_age: 26h           # fail if the trainer has stopped
xla: none
output: ${MODEL_STORE:-build}/nightly
