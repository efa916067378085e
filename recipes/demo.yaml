# Needs no download. The grains and backgrounds are drawn by a program: they are not real pollen,
# and a model trained on them is of no use on a slide.
name: demo
sources:
  - use: drawn-grains
  - use: drawn-backgrounds
synthesis:
  images: 500
  imbalance: 10
