# python scripts/reproduce.py improved_vgg [faces=my_faces]
title: "Wu (2021): an improved VGG16"
# As published: scored by plain accuracy, and the model is the search's own winner.
settings: [tuning=published search.metric=accuracy search.baselines_compete=false]
data:
  faces: {paper: [ckplus48], drawn: drawn_faces, crop: viola_jones}

steps:
  networks:
    data: faces
    seeds: &seeds {smoke: 1, quick: 2, paper: 5}
    settings: &untuned
      # One copy: the paper splits by image, and augments as it trains.
      - optimizer=none augment.copies=1 search.early_stopping=false
      - {smoke: "", quick: model.epochs=12, paper: ""}
    vary:
      network: &both {VGG16: model=vgg16, Improved VGG16: model=improved_vgg16}
      protocol: {strict: "", paper: protocol=paper}

  widths:
    data: faces
    seeds: *seeds
    settings: *untuned
    vary:
      network: *both
      width:
        smoke: {128: "model.dense=[1024,128]", 256: "model.dense=[1024,256]"}
        quick: {64: "model.dense=[1024,64]", 256: "model.dense=[1024,256]",
                1024: "model.dense=[1024,1024]"}
        paper: {64: "model.dense=[1024,64]", 128: "model.dense=[1024,128]",
                256: "model.dense=[1024,256]", 512: "model.dense=[1024,512]",
                1024: "model.dense=[1024,1024]"}

  crops:
    data: faces
    seeds: *seeds
    settings: *untuned
    vary:
      network: {Improved VGG16: model=improved_vgg16}
      views: {ten crops: "", centre: model.test_views=centre}

exhibits:
  figure-6:
    title: "Figure 6: training curves"
    draw: curves
    steps: [networks]
    where: &strict {protocol: [strict]}
    across: network
    values: [accuracy, loss]
    caption: The first seed, under strict.
  accuracy:
    title: Accuracy under both protocols
    draw: scores
    steps: [networks]
    by: [network, protocol]
    values: [validation, test, balanced]
    caption: Validation under the paper's protocol is the paper's kind of figure.
  table-1:
    title: "Table 1: test accuracy by the width of the last hidden layer"
    draw: scores
    steps: [widths]
    by: [network]
    across: width
    caption: Widths are at full size. A smaller scale narrows them by model.width.
  ten-crop:
    title: Test accuracy with and without ten crops
    draw: scores
    steps: [crops]
    by: [network]
    across: views
  figure-7:
    title: "Figure 7: confusion on the test part"
    draw: confusions
    steps: [networks]
    where: *strict
    by: [network]
    caption: Pictures are counted over all seeds.
