runs: ???  # directories that hold runs at any depth, separated by commas; * works
out: results/comparison
metric: accuracy  # or balanced_accuracy, macro_f1
by: null  # optimizer, model, augment, search or protocol; null takes the first that varies
alpha: 0.05

hydra:
  help:
    template: |
      Compare finished runs: means, tests and ranks, as a page, figures and tables.

        python -m fer_lab.compare runs=results/iwoa_cnn_dogs out=results/comparison

      Change any of these with key=value:

      $CONFIG
