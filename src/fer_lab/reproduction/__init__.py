"""Studies: the runs that reproduce a paper, and the figures and tables made from them."""
