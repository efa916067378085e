# Every key and format that release 0.2.0 added, each away from its default. Never edit it.
name: my-lab
class_roles: {Eucalyptus: marker, soot: debris, Alternaria: pollen}
sources:
  - {name: tablets, format: markers, path: tablets, label: Eucalyptus}
  - {name: reference, format: fields, path: reference, label: Betula, light: dark-field}
  - {name: points, format: csv, path: points.csv, partly_marked: true}
  - {name: labelme, format: labelme, path: labelme, light: reflected}
  - {name: cvat, format: cvat, path: cvat.xml, light: bright-field}
  - {name: studio, format: labelstudio, path: studio.json}
  - {name: qupath, format: qupath, path: qupath}
  - {name: imagej, format: imagej, path: imagej}
  - {name: reviewed, format: counts, path: counts}
synthesis: {max_pastes: 4, patches: true, variety: 0.25}
