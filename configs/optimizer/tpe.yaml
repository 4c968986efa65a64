name: tpe
_target_: tpe
batch: 2  # candidates proposed at a time, and so the workers that it can use
multivariate: true
candidates: 24
