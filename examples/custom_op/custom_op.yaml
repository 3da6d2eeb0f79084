source:
  model: ${MODEL}
  plugins: [my_ops]
output: build/custom_op
