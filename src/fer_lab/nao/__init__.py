"""A NAO robot that responds to facial expressions, after Wu (2021), and a stand-in for it."""
