# The public sets. catalogue.py defines the keys, and data/README.md says more about each set.
# Licences and checksums are not listed: they are read from the host when a set is downloaded.

pollen73s:
  title: POLLEN73S, single grains of 73 types
  citation: Astolfi et al. 2020
  download: {figshare: 12536573, files: ["23307950"]}
  parts: [{format: folders}]

polen23e:
  title: POLEN23E, single grains of 23 types
  citation: Gonçalves et al. 2016, doi 10.1371/journal.pone.0157044
  download: {kaggle: andrewmvd/pollen-grain-image-classification}
  # Recognised by content: Kaggle's copy is one flat folder, and others have a folder per class.

pollen20l:
  title: POLLEN20L-det, photos with boxes of 20 types
  citation: Khanzhina et al. 2022, Computers in Biology and Medicine 140, 105064
  download: {kaggle: nataliakhanzhina/pollen20ldet}
  parts: [{format: csv, header: [file, x1, y1, x2, y2, class]}]
  rename:
    alder: Alnus
    angelica: Angelica
    angelica_garden: Angelica
    birch: Betula
    buckwheat: Fagopyrum
    clover: Trifolium
    fireweed: Chamaenerion
    grass: Poaceae_fam
    hazel: Corylus
    hill_mustard: Brassicaceae_fam
    linden: Tilia
    maple: Acer
    meadow_pink: Dianthus
    mugwort: Artemisia
    nettle: Urtica
    pigweed: Amaranthus
    pine: Pinus
    plantain: Plantago
    sorrel: Rumex
    willow: Salix

cretan:
  title: Cretan Pollen Dataset v1, photos with boxes and single grains of 20 types
  citation: Tsiknakis et al. 2021
  download: {zenodo: 4756361, files: ["cropped*.rar", "*.rar"]}  # the name of the photos' archive is uncertain
  parts:
    - {format: folders, folder: "cropped*"}
    - {format: csv, folder: "raw*", header: [class, x, y, w, h, file, resolution_x, resolution_y]}
  label_prefix: '^\d+\.\s*'
  group: '(?i)^(.+?)(?:-\d+\.png|\.jpe?g)$'  # a photo, and the crops named <photo>-<number>.png

pollen-video:
  title: Pollen Video Library, single grains of 16 types cut from videos
  citation: Cao, Meyer, Thiele and Saukh 2020
  download: {zenodo: 4120033, files: ["*images_16_types.zip"]}
  parts: [{format: folders}]
  group: '^(.+_\d+)_\d+_\d+\.\w+$'  # <video>_<track>_<index>_<frame>: one track is one grain

abcpollen-od:
  title: ABCPollenOD, photos with boxes of Alnus, Betula and Corylus
  citation: Kubera et al. 2022, doi 10.3390/s22072690
  download: {url: "http://kzmi.up.lublin.pl/~ekubera/ABCPollenOD.zip"}
  rename: {alder: Alnus, birch: Betula, hazel: Corylus}

monospecific:
  title: Monospecific Mediterranean set, photos with boxes of about 11 types
  citation: Probably Chaves et al. 2024

hieraedgenet:
  title: The HieraEdgeNet paper's merged set, 120 classes
  citation: The authors of the HieraEdgeNet paper; it derives from the seven other public sets
  download: {kaggle: ayinven/hieraedgenetintegratesdatasets}

drawn-grains:
  title: Grains of a few morphologies, drawn by a program. Not real pollen
  licence: MIT
  drawn: true
  note: The grains are drawn by a program. They are not real pollen.
  um_per_px: 0.5
  parts: [{format: folders, folder: grains}]

drawn-backgrounds:
  title: Empty fields of view, drawn by a program. Not real slides
  licence: MIT
  drawn: true
  note: The backgrounds are drawn by a program. They are not real slides.
  um_per_px: 0.5
  parts: [{format: backgrounds, folder: backgrounds}]
