pollen73s:
  title: POLLEN73S, single grains of 73 types from the Brazilian savanna
  citation: Astolfi et al. 2020
  parts: [{format: folders}]

polen23e:
  title: POLEN23E, single grains of 23 types from the Brazilian savanna
  citation: Gonçalves et al. 2016, doi 10.1371/journal.pone.0157044
  parts: [{format: folders}]

cretan:
  title: Cretan Pollen Dataset v1, photos with boxes and single grains of 20 types
  citation: Tsiknakis et al. 2021
  parts:
    - {format: folders, folder: Cropped Pollen Grains}
    - {format: csv, folder: Raw Data}
  label_prefix: '^\d+\.\s*'
  group: '(?i)^(.+?)(?:-\d+\.png|\.jpe?g)$'

drawn-grains:
  title: Grains of a few morphologies, drawn by a program. Not real pollen
  licence: MIT
  drawn: true
  um_per_px: 0.5
  parts: [{format: folders, folder: grains}]

drawn-backgrounds:
  title: Empty fields of view, drawn by a program. Not real slides
  licence: MIT
  drawn: true
  um_per_px: 0.5
  parts: [{format: backgrounds, folder: backgrounds}]
