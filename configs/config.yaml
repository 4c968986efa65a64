defaults:
  - _self_
  - crop: auto  # before data, so that a set of people can choose viola_jones
  - data: drawn_dogs
  - augment: standard
  - model: compact_cnn
  - optimizer: bayes
  - tuning: standard
  - protocol: strict
  - scale: quick
  - executor: local
  - experiment: default

data:
  classes: null  # those to keep, as in [happy,sad]
  rename: null  # as in {relaxed: calm, normal: calm}, which also merges
  limit: null  # keeps a sample of about this many images
seed: 0
split:
  seed: ${seed}
  from: null  # an earlier run, whose split is kept
  folds: null  # outer folds: a number, or subject to leave one out at a time
  copies: true  # false joins only subjects, a table's groups and identical images
search:
  early_stopping: true
  # accuracy, balanced_accuracy, macro_f1 or neg_log_loss
  metric: null  # accuracy, or balanced_accuracy if the classes are badly imbalanced
  repeats: 1  # of the inner folds, each time assigned anew
  subset: null  # training images for each trial; the refit takes all
  baselines: true  # also score the defaults and the search space's centre
  baselines_compete: true  # a baseline that beats every trial on validation is the saved model
  surrogate: false  # a swarm proposes more candidates than it trains, and a surrogate picks which
  timeout: null  # seconds after which no new trial starts; 0 finishes an interrupted run
  target_score: null  # a validation score, such as 0.9, that ends the search
  max_trials_without_improvement: null
  max_parameter_count: null  # a larger model is an impossible trial
# The run stops if the detector finds a face in a smaller fraction of the images.
min_face_fraction: ${oc.select:data.min_face_fraction,0.5}
evaluate_test: true
refit_all: false  # after scoring, fit model_all/ on every image
figures: true  # false leaves them out of the report, which saves seconds in each run
workers: null  # one per core
dry_run: false
fresh: false
out: null  # results/<experiment>/<name and identity>
cache: null  # $FER_LAB_DATA/cache

hydra:
  help:
    template: |
      Tune an expression classifier on a set of face images, and score it on held-out ones.

        python -m fer_lab.run experiment=iwoa_cnn_dogs
        python -m fer_lab.run experiment=iwoa_cnn_dogs data=folder data.root=my_dogs
        python -m fer_lab.run experiment=best data.root=my_dogs
        python -m fer_lab.run -m experiment=iwoa_cnn_dogs optimizer=iwoa,random seed=0,1,2
        python -m fer_lab.run experiment=benchmark_functions

      Choose with group=option:

      $APP_CONFIG_GROUPS
      Change any of these with key=value:

      $CONFIG
