source:
  model: ${MODEL}
  plugins: [my_layers]
output: build/custom_layer
