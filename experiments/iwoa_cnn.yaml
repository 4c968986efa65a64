# python scripts/reproduce.py iwoa_cnn dogs=my_dogs
title: "Mao and Liu (2023): IWOA tunes a CNN on dog faces"
# As published: scored by plain accuracy, and the model is the search's own winner.
settings: [tuning=published search.metric=accuracy search.baselines_compete=false]
data:
  dogs: {paper: [], drawn: drawn_dogs, crop: dog}
  faces: {paper: [jaffe, ckplus, oulu_casia], drawn: drawn_faces, crop: viola_jones}

steps:
  functions:
    settings: [experiment=benchmark_functions, "benchmark.suites=[published,moved]"]

  # IWOA's new schedules show only from its second iteration, so keep the budget at five
  # populations or more.
  as_published:  # about as many heads as the paper had, augmented before the split
    data: dogs
    seeds: {smoke: 1, quick: 2, paper: 10}
    settings: [&exact search.early_stopping=false search.baselines=false, protocol=paper,
               data.limit=460]
    vary:
      classifier: &five
        HOG-SVM: model=hog_svm optimizer=none
        LeNet-5: model=lenet5 optimizer=none
        CNN:
          smoke: model=slim_vgg optimizer=none
          quick: model=slim_vgg optimizer=none model.epochs=10 model.epoch_images=1400
          paper: model=slim_vgg optimizer=none
        WOA-CNN:
          smoke: model=slim_vgg optimizer=woa
          quick: model=slim_vgg optimizer=woa search.budget=15 search.population=3 model.epochs=10 model.epoch_images=1400
          paper: model=slim_vgg optimizer=woa
        IWOA-CNN:
          smoke: model=slim_vgg optimizer=iwoa
          quick: model=slim_vgg optimizer=iwoa search.budget=15 search.population=3 model.epochs=10 model.epoch_images=1400
          paper: model=slim_vgg optimizer=iwoa

  strict:  # every photo, and random search beside the swarms
    data: dogs
    seeds: {smoke: 1, quick: 3, paper: 10}
    settings: [*exact]
    vary:
      classifier:
        <<: *five
        Random-CNN:
          smoke: model=slim_vgg optimizer=random
          quick: model=slim_vgg optimizer=random search.budget=15 search.population=3 model.epochs=10 model.epoch_images=1400
          paper: model=slim_vgg optimizer=random

  people:
    data: faces
    seeds: {smoke: 1, quick: 1, paper: 10}
    settings: [*exact, protocol=paper, augment.balance=true]
    vary: {classifier: *five}

  optimizers:  # a task cheap enough for many seeds
    data: dogs
    seeds: {smoke: 2, quick: 20, paper: 30}
    settings:
      - *exact
      - model=pretrained
      - smoke: search.budget=8
        quick: search.budget=100 search.population=10 search.subset=300
        paper: search.budget=100 search.population=10
    vary:
      optimizer: {IWOA: optimizer=iwoa, WOA: optimizer=woa, Random: optimizer=random}

exhibits:
  figure-02:
    title: "Figure 2: from a photo to the network's input"
    draw: crop_steps
    steps: [strict]
    where: {classifier: [CNN]}
    caption: The photo with the head's box, the crop, and the crop as the network takes it.
  figure-03:
    title: "Figure 3: augmentation"
    draw: augmentation
    steps: [strict]
    where: {classifier: [CNN]}
    caption: The first image of each row is the original.
  figure-11:
    title: "Figure 11: convergence on test functions"
    draw: copy
    steps: [functions]
    values: [published-iterations]
    caption: By iteration, as in the paper, which gives IWOA and NGO twice the evaluations.
  figure-11-moved:
    title: "Figure 11, with the optimum moved"
    draw: copy
    steps: [functions]
    values: [moved-convergence]
    caption: By evaluation, and with the optimum away from the origin.
  table-03:
    title: "Table 3: the classifiers' settings"
    draw: settings
    steps: [as_published]
    by: [classifier]
  figure-13:
    title: "Figure 13: accuracy under the paper's protocol"
    draw: bars
    steps: [as_published]
    by: [classifier]
    values: [training, validation, test]
    caption: Validation is the paper's kind of figure. Test is on photos set aside beforehand.
  figure-13-table:
    title: "Figure 13, in numbers"
    draw: scores
    steps: [as_published]
    by: [classifier]
    values: [validation, test, majority]
  figure-13-strict:
    title: "Figure 13 under strict, on every photo"
    draw: scores
    steps: [strict]
    by: [classifier]
    values: [validation, test, balanced, majority]
  figure-14:
    title: "Figure 14: losses"
    draw: bars
    steps: [as_published]
    where: &networks {classifier: [LeNet-5, CNN, WOA-CNN, IWOA-CNN]}
    by: [classifier]
    values: [training_loss, validation_loss]
  figure-15:
    title: "Figure 15: confusion on the test part, under strict"
    draw: confusions
    steps: [strict]
    where: *networks
    by: [classifier]
    caption: Pictures are counted over all seeds.
  figure-16:
    title: "Figure 16: training curves"
    draw: curves
    steps: [as_published]
    where: *networks
    by: [classifier]
    values: [accuracy, loss]
    caption: The first seed, under the paper's protocol.
  figure-17:
    title: "Figure 17: the time of one training"
    draw: bars
    steps: [as_published]
    where: *networks
    by: [classifier]
    values: [seconds]
    caption: The three CNNs do the same arithmetic, whatever their dropout and rate.
  figure-18:
    title: "Figure 18: learning rates"
    draw: curves
    steps: [as_published]
    where: {classifier: [CNN, WOA-CNN, IWOA-CNN]}
    across: classifier
    values: [learning_rate]
    caption: The first seed, at the end of each epoch.
  table-04: {title: "Table 4: the sets of people", draw: classes, steps: [people]}
  figure-19:
    title: "Figure 19: accuracy on people"
    draw: bars
    steps: [people]
    by: [classifier]
    values: [validation, test]
    caption: Validation is the paper's kind of figure. Test is on people set aside beforehand.
  figure-19-table:
    title: "Figure 19, in numbers, with the losses"
    draw: scores
    steps: [people]
    by: [classifier]
    values: [validation, test, validation_loss]
  optimizers-convergence:
    title: "IWOA, WOA and random search at an equal budget"
    draw: convergence
    steps: [optimizers]
    across: optimizer
    caption: Tuning the pretrained head. Lines are medians, and bands span the quartiles.
  optimizers-scores:
    title: Their winners
    draw: scores
    steps: [optimizers]
    by: [optimizer]
    values: [validation, test]
  optimizers-tests:
    title: Their differences in test accuracy, in points
    draw: tests
    steps: [optimizers]
    across: optimizer
  optimizers-tests-cnn:
    title: The same, tuning the CNN
    draw: tests
    steps: [strict]
    where: {classifier: [WOA-CNN, IWOA-CNN, Random-CNN]}
    across: classifier
