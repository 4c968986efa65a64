defaults:
  - _self_
  - crop: null  # the run's own

run: ???  # the directory of a finished run
url: ???  # the robot, as tcp://HOST:9559
responses: null  # a YAML file of your own; null takes the built-in one
min_confidence: 0.5  # a prediction below this counts as no expression
hold: 1.0  # seconds for which an expression must hold
forget: 5.0  # seconds without a face, after which the same expression is answered again
fps: 10  # frames a second to ask for, at most 30
patience: 60  # seconds to keep trying after the connection drops
duration: null  # seconds after which to stop; null runs until Ctrl-C

hydra:
  help:
    template: |
      Let a NAO robot answer the expressions that it sees, with speech and movement.

        python -m fer_lab.robot run=RUN url=tcp://HOST:9559

      Without a robot, start a stand-in, and use url=tcp://127.0.0.1:9559:

        python -m fer_lab.nao.stand_in VIDEO

      Change any of these with key=value:

      $CONFIG
