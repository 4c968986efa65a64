"""Detection of duplicate and near-duplicate images.

`matching.find_matches` runs the search: `keypoints` extracts SIFT features, `descriptors` finds
their nearest neighbours, `candidates` proposes pairs of images, and `alignment` verifies them.
"""
