# No boxes at all: the CPD-1 photos as reference slides, labelled by their folders.
labels: genus
sources:
  - name: reference-slides
    format: fields
    path: ../../shared/data/CPD-1/Raw Data/Images
    split: train
synthesis:
  images: 1000
