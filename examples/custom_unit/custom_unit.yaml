source:
  model: ${MODEL}
  plugins: [my_units]
output: build/custom_unit
