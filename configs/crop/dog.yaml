name: dog
_target_: dog
weights: null  # $FER_LAB_DATA/weights/mmod_dog_hipsterizer.dat, downloaded if absent
landmarks: null  # a dlib shape predictor, in place of the one in that file
sides: [320]  # a photo is searched with its longest side at each of these, until a head is found
retry: true  # then it is searched enlarged, rotated, and with a lower threshold
align: true  # frames the head by its landmarks, with the eyes level; false keeps the detector's box
on_miss: skip  # or whole, to use the whole frame
