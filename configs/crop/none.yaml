name: none
_target_: whole_frame
