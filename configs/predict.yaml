defaults:
  - _self_
  - crop: null  # the run's own
  - data: null  # a labelled set to score, in place of `input`

run: ???  # the directory of a finished run
input: null  # a photo, a video, a directory of either, or a camera's number
out: predictions.csv
faces: all  # or largest
min_confidence: 0  # below this probability, it abstains
on_miss: null  # whole classifies an image with no face, and skip does not; null follows the run
key_frame: false  # true reads only the key frame of each clip
duration: null  # seconds after which a clip or a camera is left
stride: 1  # classify every stride-th frame of a clip
smoothing: 0.3  # seconds that a certain class must last to interrupt a bout; 0 turns smoothing off
max_gap: 2  # seconds for which a face may be absent and keep its track number
annotated: null  # an image or video to write, or a directory for a directory's
plot: null  # a .png or .pdf of the expression over time, for one clip
clips: null  # a CSV with one label for each clip
bouts: null  # a CSV with the start and end of each track's expressions
time_budget: null  # a CSV with the time that each track spends in each class
held_out: false  # true takes model/, where refit_all also made model_all/
training_data: null  # the run's data.root, if it has moved; a labelled set is checked against it
cache: null  # $FER_LAB_DATA/cache, for a labelled set
data:
  classes: null
  rename: null
  limit: null
scale: quick  # the size of a drawn set

hydra:
  help:
    template: |
      Apply a finished run to photos, videos or a camera, or score it on another labelled set.

        python -m fer_lab.predict run=RUN input=photos out=predictions.csv
        python -m fer_lab.predict run=RUN input=clip.mp4 annotated=marked.mp4 bouts=bouts.csv
        python -m fer_lab.predict run=RUN data=folder data.root=more_dogs

      Change any of these with key=value:

      $CONFIG
