"""Face detection, landmarks and cropping, and the reading of video frames."""
