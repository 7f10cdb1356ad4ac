"""LBP, LPQ and BSIF on three orthogonal planes: one interface with three filter banks."""
