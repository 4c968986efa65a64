# python scripts/reproduce.py ferc [faces=my_faces]
# Of the paper's sets, only Cohn-Kanade and CMU's have a reader.
title: "Mehendale (2020): FERC"
# As published: scored by plain accuracy, and the model is the search's own winner.
settings: [tuning=published search.metric=accuracy search.baselines_compete=false]
data:
  faces: {paper: [ckplus, cmu_faces], drawn: drawn_faces, crop: viola_jones}

steps:
  ferc:
    data: faces
    seeds: &seeds {smoke: 1, quick: 3, paper: 25}
    settings: &ferc
      - model=ferc optimizer=none augment=none search.early_stopping=false
      - {smoke: "", quick: model.epochs=6, paper: ""}
    vary:
      model: {FERC: ""}
      protocol: {strict: "", paper: protocol=paper}

  layers:
    data: faces
    seeds: *seeds
    settings: *ferc
    vary:
      layers:
        smoke:
          1: model.params.background_layers=1 model.params.vector_layers=1
          4: model.params.background_layers=4 model.params.vector_layers=4
        quick:
          1: model.params.background_layers=1 model.params.vector_layers=1
          2: model.params.background_layers=2 model.params.vector_layers=2
          4: model.params.background_layers=4 model.params.vector_layers=4
          8: model.params.background_layers=8 model.params.vector_layers=8
        paper:
          1: model.params.background_layers=1 model.params.vector_layers=1
          2: model.params.background_layers=2 model.params.vector_layers=2
          3: model.params.background_layers=3 model.params.vector_layers=3
          4: model.params.background_layers=4 model.params.vector_layers=4
          5: model.params.background_layers=5 model.params.vector_layers=5
          6: model.params.background_layers=6 model.params.vector_layers=6
          7: model.params.background_layers=7 model.params.vector_layers=7
          8: model.params.background_layers=8 model.params.vector_layers=8

  filters:
    data: faces
    seeds: *seeds
    settings: *ferc
    vary:
      filters:
        smoke:
          1: model.params.background_filters=1 model.params.vector_filters=1
          4: model.params.background_filters=4 model.params.vector_filters=4
        quick:
          1: model.params.background_filters=1 model.params.vector_filters=1
          2: model.params.background_filters=2 model.params.vector_filters=2
          4: model.params.background_filters=4 model.params.vector_filters=4
          8: model.params.background_filters=8 model.params.vector_filters=8
        paper:
          1: model.params.background_filters=1 model.params.vector_filters=1
          2: model.params.background_filters=2 model.params.vector_filters=2
          3: model.params.background_filters=3 model.params.vector_filters=3
          4: model.params.background_filters=4 model.params.vector_filters=4
          5: model.params.background_filters=5 model.params.vector_filters=5
          6: model.params.background_filters=6 model.params.vector_filters=6
          7: model.params.background_filters=7 model.params.vector_filters=7
          8: model.params.background_filters=8 model.params.vector_filters=8

  sizes:
    data: faces
    seeds: *seeds
    settings: *ferc
    vary:
      limit:
        smoke: {90: data.limit=90, all: ""}
        quick: {200: data.limit=200, 600: data.limit=600, all: ""}
        paper: {200: data.limit=200, 600: data.limit=600, 2000: data.limit=2000,
                10000: data.limit=10000, all: ""}

  vgg16:
    data: faces
    seeds: *seeds
    settings: [model=vgg16 optimizer=none augment.copies=1 search.early_stopping=false]
    vary: {model: {VGG16: ""}, protocol: {strict: ""}}

  resnet:
    data: faces
    seeds: *seeds
    settings:
      - model=pretrained model.backbone=timm/resnet18.a1_in1k model.params.view=face optimizer=none
    vary: {model: {"ResNet-18, frozen": ""}, protocol: {strict: ""}}

exhibits:
  figure-4a:
    title: "Figure 4a: the number of layers"
    draw: lines
    steps: [layers]
    by: [layers]
    values: [validation, test]
    caption: Of both CNNs at once.
  figure-4b:
    title: "Figure 4b: the number of filters"
    draw: lines
    steps: [filters]
    by: [filters]
    values: [validation, test]
    caption: In every layer of both CNNs.
  figure-4c:
    title: "Figure 4c to h: background removal"
    draw: background_removal
    steps: [ferc]
    where: &strict {protocol: [strict]}
    caption: The outline and the dots are the landmarks'.
  background:
    title: Background removal on the test part
    draw: scores
    steps: [ferc]
    where: *strict
    values: [mask_iou, skin_iou, mean_mask_iou]
    caption: Against the outline of the landmarks.
  table-1:
    title: "Table 1: accuracy against the set's size"
    draw: scores
    steps: [sizes]
    by: [limit]
    values: [pictures, test]
  table-3:
    title: "Table 3: against standard networks"
    draw: scores
    steps: [ferc, vgg16, resnet]
    by: [model, protocol]
    values: [validation, test, seconds]
    caption: >-
      Validation under the paper's protocol is the paper's kind of figure. ResNet-18's seconds
      leave out its features, and FERC's include building its networks.
