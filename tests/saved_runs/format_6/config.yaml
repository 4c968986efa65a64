format: 6
data:
  classes: null
  rename: null
  limit: null
  name: drawn_dogs
  _target_: drawn_dogs
  dogs: 10
  seed: 0
  scales:
    smoke:
      dogs: 20
    quick:
      dogs: 200
      epoch_images: 352
    paper:
      dogs: 63
seed: 0
split:
  seed: 0
  from: null
  folds: null
  copies: true
search:
  early_stopping: true
  metric: null
  repeats: 1
  subset: null
  baselines: true
  baselines_compete: true
  surrogate: false
  timeout: null
  target_score: null
  max_trials_without_improvement: null
  max_parameter_count: null
  folds: 1
  keep_defaults: false
  ensemble_size: 1
  initial_points: []
  stop_on_collapse: false
  budget: 4
  population: 2
min_face_fraction: 0.5
evaluate_test: true
refit_all: false
figures: true
workers: null
dry_run: false
fresh: false
out: null
cache: null
crop:
  name: auto
  _target_: auto
  human_detector: viola_jones
  sides: null
  align: null
  on_miss: skip
  retry: true
  weights: null
  landmarks: null
augment:
  rotation: 10
  shift: 0.05
  zoom: 0.05
  crop: 0.1
  flip: true
  balance: null
  copies: 10
model:
  name: slim_vgg
  _target_: slim_vgg
  params:
    learning_rate: 0.05
    decay: 0.95
    keep_probability: 0.5
    l2: 0.001
    batch_size: 32
  space:
    learning_rate:
      kind: log
      low: 0.01
      high: 0.8
    decay:
      kind: linear
      low: 0.89
      high: 0.99
    keep_probability:
      kind: linear
      low: 0.5
      high: 0.95
    l2:
      kind: log
      low: 0.0005
      high: 0.01
  width: 0.0625
  epochs: 2
  decay_steps: 10
  max_decays: 40
  epoch_images: 64
  epoch_copies: null
  cpu_kernels: true
  batch_norm: false
  optimizer: sgd
  schedule: exponential
  label_smoothing: 0.0
  test_views: centre
  scales:
    note: the network is narrower, training shorter and the decay stretched
    smoke:
      width: 0.125
      epochs: 2
      max_decays: 40
      epoch_images: 64
    quick:
      width: 0.25
      epochs: 14
      max_decays: 40
      epoch_images: 5600
    paper:
      width: 1.0
      epochs: 200
      max_decays: null
      epoch_images: null
optimizer:
  name: iwoa
  _target_: iwoa
  nonlinear_factor: true
  adaptive_weight: true
  mutation: true
  mu: 0.5
  phi: 1.5707963267948966
  spiral: 1.0
protocol: strict
scale: smoke
executor:
  name: local
  _target_: local
  timeout: null
  gpus: null
experiment: iwoa_cnn_dogs
synthetic: true
versions:
  python: 3.14.8
  fer_lab: 0.2.0
  keras: 3.16.0
  tensorflow: 2.22.1
  numpy: 2.5.5
  scipy: 1.18.1
  scikit-learn: 1.10.0
  pillow: 13.1.0
  opencv-contrib-python-headless: 5.1.0.95
  onnxruntime: 1.32.0
  optuna: 5.1.0
  cmaes: 0.13.1
  ioh: 0.4.2
  scikit-image: 0.26.0
  keras-hub: 0.34.1
  jax: 0.12.2
