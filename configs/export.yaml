run: ???  # the directory of a finished run
out: exported  # a directory for model.onnx and manifest.json
held_out: false  # true takes model/, where refit_all also made model_all/

hydra:
  help:
    template: |
      Export a finished run's network to ONNX, with its manifest.

        python -m fer_lab.export run=RUN out=exported

      Change any of these with key=value:

      $CONFIG
