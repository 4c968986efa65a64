name: yunet
_target_: yunet
weights: null  # $FER_LAB_DATA/weights/yunet_s_640_640.onnx, downloaded if absent
sides: [320, 640]  # a photo is searched with its longest side at each of these, until a face is found
confidence: 0.7  # the lowest score that counts as a face
align: true  # turns the face upright by its eyes and mouth
on_miss: skip  # or whole, to use the whole frame
