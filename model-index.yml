Import:
  - configs/atss/metafile.yml
  - configs/centripetalnet/metafile.yml
  - configs/fcos/metafile.yml
  - configs/retinanet/metafile.yml
