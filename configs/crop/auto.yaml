# Chooses dog, yunet or none from a sample of the images.
name: auto
_target_: auto
human_detector: yunet  # or viola_jones, which is also taken if YuNet's weights cannot be had
sides: null  # null takes the chosen detector's own, as for align
align: null
on_miss: skip  # or whole, to use the whole frame
retry: true  # these three are crop=dog's, and either of the last two selects it
weights: null
landmarks: null
