"""The losses and their slopes, and the units' activations. Writes losses.png and activations.png."""

from matplotlib import pyplot

from oddsmith import plot

names = ["log_loss", "squared_sigmoid", "squared_error", "hinge"]
figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3), layout="constrained")
plot.losses(names, left)
plot.losses(names, right, slopes=True).get_legend().remove()
figure.savefig("losses.png")

figure, ax = pyplot.subplots(figsize=(4.5, 2.8), layout="constrained")
plot.activations(ax=ax)
figure.savefig("activations.png")
