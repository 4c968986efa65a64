name: ebagging
_target_: ebagging

params:
  ensemble: ebagging  # or bagging, adaboost, single
  learner: svm
  members: 10
  flexibility: 1.0  # the SVM's C; it divides kNN's k and the tree's pruning
space:
  learner: {kind: categorical, choices: [tree, naive_bayes, knn, svm]}
  flexibility: {kind: log, low: 0.1, high: 10}

features: regions  # the paper's 21; or regions_and_ratios, hog
label_noise: 0.0  # the share of training labels that is made wrong
enlarge_to: 0  # training rows that augmented copies fill up to
