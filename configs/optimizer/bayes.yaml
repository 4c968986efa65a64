name: bayes
_target_: bayes
ahead: 2  # candidates still in training when the next is chosen; it can use one worker more
