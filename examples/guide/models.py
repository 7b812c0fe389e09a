"""Four models of the same synthetic crescents. Writes models.png."""

import numpy as np
from matplotlib import pyplot

from oddsmith import KNeighborsClassifier, LogisticRegression, MLPClassifier, plot

random = np.random.default_rng(0)
angle, y = random.uniform(0, np.pi, 240), np.arange(240) % 2
X = np.c_[np.cos(angle) + y, (1 - 2 * y) * np.sin(angle) + y / 2] + random.normal(0, 0.17, (240, 2))

models = {
    "Linear": LogisticRegression(),
    "Two linear layers": MLPClassifier((16, 16), "linear", max_iter=2000, random_state=0),
    "5 nearest neighbours": KNeighborsClassifier(5),
    "Two tanh layers": MLPClassifier(
        (16, 16), "tanh", alpha=0.01, learning_rate_init=0.005, max_iter=2000, random_state=0
    ),
}
figure, axes = pyplot.subplots(2, 2, figsize=(7.6, 5.2), layout="constrained")
plot.decision_boundaries({name: model.fit(X, y) for name, model in models.items()}, X, y, axes.ravel())
figure.savefig("models.png")
