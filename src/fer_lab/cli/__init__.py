"""What the commands and the Python API share: Hydra, validated settings and the terminal."""
