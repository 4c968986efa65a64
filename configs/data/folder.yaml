name: folder
_target_: folder
root: ???  # a directory or .zip: one subdirectory per class, or a Roboflow or YOLO export
subject: null  # a regular expression that finds the individual in each path
cropped: false  # true where the images are already faces
clips: null  # true trains on the key frames of videos too; null does so where most files are videos
class_level: null  # 2 for <individual>/<class>/; null infers it
infer_groups: true  # false ignores what directories and file names say about individuals and clips
