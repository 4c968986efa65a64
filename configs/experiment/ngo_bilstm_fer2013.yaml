# @package _global_
# Zhong et al. (2023): NGO tunes a BiLSTM. They report 51.29% on FER2013 and 78.75% on FERPlus.
#   python -m fer_lab.run experiment=ngo_bilstm_fer2013 [data=ferplus]
# Times and scores are in docs/results.md.
defaults:
  - override /data: fer2013
  - override /model: bilstm
  - override /optimizer: ngo
  - override /tuning: published

experiment: ngo_bilstm_fer2013
crop:
  human_detector: viola_jones  # under crop=auto
search:
  metric: accuracy  # as the published figures are, although the classes are imbalanced
