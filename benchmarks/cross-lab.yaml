# Across labs: POLLEN73S grains on CPD-1 backgrounds. Score it with --agnostic.
labels: genus
sources:
  - use: pollen73s
    path: ../../shared/data/POLLEN73S
    split: train
  - use: cretan
    path: ../../shared/data/CPD-1
    split: train
    roles: [backgrounds]
synthesis:
  images: 1000
