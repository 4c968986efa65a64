# python scripts/reproduce.py ngo_bilstm
# The paper keeps each set's official split, as strict does.
title: "Zhong et al. (2023): NGO tunes a BiLSTM"
# As published: scored by plain accuracy, and the model is the search's own winner.
settings: [tuning=published search.metric=accuracy search.baselines_compete=false]
data:
  faces: {paper: [fer2013, ferplus, raf_db], drawn: drawn_faces, crop: viola_jones}

steps:
  bilstm:
    data: faces
    settings:
      - experiment=ngo_bilstm_fer2013 search.early_stopping=false search.baselines=false
      - smoke: ""
        quick: >-
          model.epochs=20 model.epoch_images=null model.epoch_copies=1
          search.subset=2000 search.budget=9 search.population=3
        paper: ""
    vary: {model: {NGO-BiLSTM: ""}}

  vgg16:
    data: faces
    settings:
      - model=vgg16 optimizer=none
      - smoke: ""
        quick: model.epochs=10 model.epoch_images=null model.epoch_copies=1 search.subset=2000
        paper: ""
    vary: {model: {VGG16: ""}}

exhibits:
  tables-1-to-3: {title: "Tables 1 to 3: the sets' classes", draw: classes, steps: [bilstm]}
  table-4: {title: "Table 4: the tuned settings", draw: settings, steps: [bilstm]}
  figures-4-and-5:
    title: "Figures 4 and 5: confusion on the test part"
    draw: confusions
    steps: [bilstm, vgg16]
    by: [model]
  table-7:
    title: "Table 7: accuracy"
    draw: scores
    steps: [bilstm, vgg16]
    by: [model]
    values: [test, balanced, majority]
    caption: The paper's "average accuracy" may be either of the first two.
