# The HieraEdgeNet paper's 120 classes, rebuilt from the public sets. It needs no login.
# The five required sources fill 116 classes. data/README.md describes each source.
name: 120class
labels: genus

sources:
  - use: pollen73s
  - use: polen23e
  - use: pollen20l
  - use: cretan
  - use: pollen-video
    max_grains_per_class: 500  # it may have tens of thousands of frames of one class
  - use: abcpollen-od
    optional: true
  - use: monospecific  # no address is known: add a `path` or a `url`
    optional: true
  - use: hieraedgenet  # it derives from all the others, so take only what the required ones lack
    optional: true
    only: [Amaranthaceae_fam, Casuarina, Cupressaceae_fam, Urticaceae_fam]

# POLEN23E's Urochloa files are POLLEN73S's Poaceae files. Poaceae_fam has other sources.
conflicts: {prefer: [polen23e]}

synthesis:
  images: 10000

# The order fixes the category ids, from 1. The families are model-labelled and follow APG IV.
classes:
  - {name: Acer, family: Sapindaceae}
  - {name: Acrocomia, family: Arecaceae}
  - {name: Aesculus, family: Sapindaceae}
  - {name: Alnus, family: Betulaceae}
  - {name: Amaranthaceae_fam, family: Amaranthaceae}
  - {name: Amaranthus, family: Amaranthaceae}
  - {name: Anadenanthera, family: Fabaceae}
  - {name: Angelica, family: Apiaceae}
  - {name: Anthoxanthum, family: Poaceae}
  - {name: Arachis, family: Fabaceae}
  - {name: Archontophoenix, family: Arecaceae}
  - {name: Arecaceae_fam, family: Arecaceae}
  - {name: Arrabidaea, family: Bignoniaceae}
  - {name: Artemisia, family: Asteraceae}
  - {name: Asphodelus, family: Asphodelaceae}
  - {name: Aspilia, family: Asteraceae}
  - {name: Bacopa, family: Plantaginaceae}
  - {name: Betula, family: Betulaceae}
  - {name: Brassica, family: Brassicaceae}
  - {name: Brassicaceae_fam, family: Brassicaceae}
  - {name: Brugmansia, family: Solanaceae}
  - {name: Caesalpinia, family: Fabaceae}
  - {name: Calicotome, family: Fabaceae}
  - {name: Carpinus, family: Betulaceae}
  - {name: Caryocar, family: Caryocaraceae}
  - {name: Castanea, family: Fagaceae}
  - {name: Casuarina, family: Casuarinaceae}
  - {name: Cecropia, family: Urticaceae}
  - {name: Ceiba, family: Malvaceae}
  - {name: Ceratonia, family: Fabaceae}
  - {name: Chamaenerion, family: Onagraceae}
  - {name: Chromolaena, family: Asteraceae}
  - {name: Cissus, family: Vitaceae}
  - {name: Combretum, family: Combretaceae}
  - {name: Cordia, family: Boraginaceae}
  - {name: Corylus, family: Betulaceae}
  - {name: Cosmos, family: Asteraceae}
  - {name: Croton, family: Euphorbiaceae}
  - {name: Cupressaceae_fam, family: Cupressaceae}
  - {name: Dactylis, family: Poaceae}
  - {name: Dianella, family: Asphodelaceae}
  - {name: Dianthus, family: Caryophyllaceae}
  - {name: Dipteryx, family: Fabaceae}
  - {name: Doliocarpus, family: Dilleniaceae}
  - {name: Ebenus, family: Fabaceae}
  - {name: Erica, family: Ericaceae}
  - {name: Erythrina, family: Fabaceae}
  - {name: Eucalyptus, family: Myrtaceae}
  - {name: Fagopyrum, family: Polygonaceae}
  - {name: Faramea, family: Rubiaceae}
  - {name: Ferula, family: Apiaceae}
  - {name: Fraxinus, family: Oleaceae}
  - {name: Genipa, family: Rubiaceae}
  - {name: Gomphrena, family: Amaranthaceae}
  - {name: Guazuma, family: Malvaceae}
  - {name: Hortia, family: Rutaceae}
  - {name: Hyptis, family: Lamiaceae}
  - {name: Ligustrum, family: Oleaceae}
  - {name: Luehea, family: Malvaceae}
  - {name: Mabea, family: Euphorbiaceae}
  - {name: Machaerium, family: Fabaceae}
  - {name: Magnolia, family: Magnoliaceae}
  - {name: Manihot, family: Euphorbiaceae}
  - {name: Matayba, family: Sapindaceae}
  - {name: Mauritia, family: Arecaceae}
  - {name: Mimosa, family: Fabaceae}
  - {name: Mitostemma, family: Passifloraceae}
  - {name: Myracrodruon, family: Anacardiaceae}
  - {name: Myrcia, family: Myrtaceae}
  - {name: Myrtus, family: Myrtaceae}
  - {name: Ochroma, family: Malvaceae}
  - {name: Olea, family: Oleaceae}
  - {name: Origanum, family: Lamiaceae}
  - {name: Ouratea, family: Ochnaceae}
  - {name: Oxalis, family: Oxalidaceae}
  - {name: Pachira, family: Malvaceae}
  - {name: Passiflora, family: Passifloraceae}
  - {name: Paullinia, family: Sapindaceae}
  - {name: Pinus, family: Pinaceae}
  - {name: Piper, family: Piperaceae}
  - {name: Pistacia, family: Anacardiaceae}
  - {name: Plantago, family: Plantaginaceae}
  - {name: Platanus, family: Platanaceae}
  - {name: Poaceae_fam, family: Poaceae}
  - {name: Populus, family: Salicaceae}
  - {name: Protium, family: Burseraceae}
  - {name: Prunus, family: Rosaceae}
  - {name: Qualea, family: Vochysiaceae}
  - {name: Ricinus, family: Euphorbiaceae}
  - {name: Rumex, family: Polygonaceae}
  - {name: Salix, family: Salicaceae}
  - {name: Salvia, family: Lamiaceae}
  - {name: Satureja, family: Lamiaceae}
  - {name: Schinus, family: Anacardiaceae}
  - {name: Schizolobium, family: Fabaceae}
  - {name: Senegalia, family: Fabaceae}
  - {name: Sequoiadendron, family: Cupressaceae}
  - {name: Serjania, family: Sapindaceae}
  - {name: Sida, family: Malvaceae}
  - {name: Sinapis, family: Brassicaceae}
  - {name: Solanum, family: Solanaceae}
  - {name: Syagrus, family: Arecaceae}
  - {name: Symplocos, family: Symplocaceae}
  - {name: Tabebuia, family: Bignoniaceae}
  - {name: Tapirira, family: Anacardiaceae}
  - {name: Taxus, family: Taxaceae}
  - {name: Thymbra, family: Lamiaceae}
  - {name: Tilia, family: Malvaceae}
  - {name: Tradescantia, family: Commelinaceae}
  - {name: Trema, family: Cannabaceae}
  - {name: Trembleya, family: Melastomataceae}
  - {name: Tridax, family: Asteraceae}
  - {name: Trifolium, family: Fabaceae}
  - {name: Urginea, family: Asparagaceae}
  - {name: Urochloa, family: Poaceae}
  - {name: Urtica, family: Urticaceae}
  - {name: Urticaceae_fam, family: Urticaceae}
  - {name: Vitis, family: Vitaceae}
  - {name: Vochysia, family: Vochysiaceae}
  - {name: Zea, family: Poaceae}
