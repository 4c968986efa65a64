name: dog_emotion
_target_: dog_emotion
root: null  # $FER_LAB_DATA/dog_emotion
subject: null
