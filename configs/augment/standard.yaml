rotation: 10  # degrees
shift: 0.05
zoom: 0.05
crop: 0.1
flip: true
balance: null  # repeat smaller classes up to the largest; null does if they are badly imbalanced
copies: 10  # how many times the set is enlarged
