name: table
_target_: table
root: ???  # a CSV or xlsx file with the columns path and label, or a directory or zip that holds one
images: null  # the directory that its paths start at; null takes the table's own
subject: null  # a regular expression that finds the individual in each path
attributes: null  # columns to score by; null takes all others with at most 20 values
cropped: false  # true where the images are already faces
columns: null  # the table's own names, as in {path: Photo, label: Mood, subject: Dog}
sheet: null  # needed where several sheets hold a table
encoding: null  # a CSV's code page, such as cp1250; null takes UTF-8, UTF-16 or cp1252
label_column: null  # needed where several columns could be the label
box_units: null  # pixels, percent or fraction; null takes pixels, unless the boxes are too small
infer_groups: true  # false ignores what columns such as dog_id, and paths, say about individuals and clips
