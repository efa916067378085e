# The three real sets at genus level, with every default.
labels: genus
sources:
  - {use: pollen73s, path: ../../shared/data/POLLEN73S}
  - {use: polen23e, path: ../../shared/data/POLEN23E}
  - {use: cretan, path: ../../shared/data/CPD-1}
