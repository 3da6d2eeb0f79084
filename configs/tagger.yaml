# The example: a part-of-speech tagger from Google's DRAGNN trainer.
name: tagger
source:
  model: models/tagger
myelin:
  components: all
xla:
  components: all
  model_name: tagger_v1
output: ../build/tagger
