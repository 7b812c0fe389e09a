"""Gradient descent at several rates, and with three kinds of step, on synthetic rows. Writes rates.png."""

import numpy as np
from matplotlib import pyplot

from oddsmith import SGDClassifier, plot

random = np.random.default_rng(0)
x = random.normal(1, 1, 200)
y = 2 * x - 2 + random.logistic(size=200) > 0

curves = {}
for rate in (0.01, 0.3, 3):
    model = SGDClassifier(eta0=rate, learning_rate="constant", batch_size=20, average=False, random_state=0)
    for _ in range(25):
        model.partial_fit(x[:, None], y, classes=[False, True])
    curves[rate] = model.loss_curve_

figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.3), layout="constrained")
plot.training_curves(curves, left)
plot.descent_paths(np.c_[np.ones(200), x], y, right, start=(1.5, 2.5), rate=0.6)
figure.savefig("rates.png")
