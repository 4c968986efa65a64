name: viola_jones
_target_: viola_jones
sides: [320, 640]  # a photo is searched with its longest side at each of these, until a face is found
neighbours: 3  # overlapping windows that must agree
align: false  # true turns the face until its eyes are level
on_miss: skip  # or whole, to use the whole frame
