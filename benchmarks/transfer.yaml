# Same lab: 30 grains a class and the backgrounds from CPD-1. No real photo enters the set.
labels: genus
sources:
  - use: cretan
    path: ../../shared/data/CPD-1
    split: train
    roles: [grains, backgrounds]
    max_grains_per_class: 30
synthesis:
  images: 1000
