# python scripts/reproduce.py ebagging [faces=my_faces]
title: "Hassen et al. (2022): eBagging for smiles"
# As published: scored by plain accuracy, and the model is the search's own winner.
settings: [tuning=published search.metric=accuracy search.baselines_compete=false]
data:
  faces: {paper: [ckplus, ckplus48, jaffe], drawn: drawn_faces, crop: viola_jones}

steps:
  strict:
    data: faces
    seeds: &seeds {smoke: 1, quick: 5, paper: 10}
    settings: [&untuned model=ebagging optimizer=none augment=none]
    vary:
      learner: &learners
        Tree: model.params.learner=tree
        Naive Bayes: model.params.learner=naive_bayes
        kNN: model.params.learner=knn
        SVM: model.params.learner=svm
      ensemble:
        eBagging: model.params.ensemble=ebagging
        Bagging: model.params.ensemble=bagging
        AdaBoost: model.params.ensemble=adaboost
        Single: model.params.ensemble=single

  as_published:  # 80/20 by image
    data: faces
    seeds: *seeds
    settings: [*untuned, protocol=paper]
    vary:
      learner: *learners
      ensemble: {eBagging: model.params.ensemble=ebagging}

  noise:
    data: faces
    seeds: *seeds
    settings: [*untuned]
    vary:
      noise: {0%: "", 4%: model.label_noise=0.04, 8%: model.label_noise=0.08,
              10%: model.label_noise=0.1}
      learner:
        smoke: {SVM: model.params.learner=svm}
        quick: {Tree: model.params.learner=tree, SVM: model.params.learner=svm}
        paper: *learners
      ensemble: {eBagging: model.params.ensemble=ebagging, Bagging: model.params.ensemble=bagging}

exhibits:
  table-1:
    title: "Table 1: test accuracy by base learner, under strict"
    draw: scores
    steps: [strict]
    by: [learner]
    across: ensemble
  table-1-paper:
    title: "Table 1: eBagging under the paper's protocol"
    draw: scores
    steps: [as_published]
    by: [learner]
    values: [validation, test]
    caption: Validation is the paper's kind of figure.
  table-2:
    title: "Table 2: wins, ties and losses"
    draw: wins
    steps: [strict]
    by: [learner]
    across: ensemble
    caption: The row's test accuracy against the column's, over all sets and seeds.
  table-3:
    title: "Table 3: error ratios"
    draw: error_ratios
    steps: [strict]
    by: [learner]
    across: ensemble
    caption: The row's error in percent of the column's. Below 100, the row is better.
  table-4:
    title: "Table 4: test accuracy under label noise"
    draw: scores
    steps: [noise]
    by: [learner, noise]
    across: ensemble
  tests:
    title: Differences in test accuracy, in points
    draw: tests
    steps: [strict]
    by: [learner]
    across: ensemble
