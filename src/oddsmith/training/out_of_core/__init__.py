"""Training on more rows than fit in memory, on this machine or on a cluster.

The rows are read into a temporary file (`spill`), counted (`census`, `vocabularies`) and sampled (`reading`). The usual
trainers tune on the sample, and make their last fit on the whole `population`. Every training imports `footprint`, so
nothing is imported here.
"""
