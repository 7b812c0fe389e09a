"""How weight decay treats a word seen once, in synthetic texts. Writes rare-word.png."""

import numpy as np
from matplotlib import pyplot

from oddsmith import BagOfWords, LogisticRegression, plot

texts = ["good film"] * 40 + ["good film"] * 5 + ["dull film"] * 5 + ["dull film"] * 40 + ["dull zeppelin film"]
liked = [1] * 40 + [0] * 5 + [1] * 5 + [0] * 40 + [1]
words = BagOfWords()
X = words.fit_transform(texts)

strengths = 10.0 ** np.arange(-2, 5)
weights = np.array([LogisticRegression(C=C).fit(X, liked).coef_[0] for C in strengths])

figure, ax = pyplot.subplots(figsize=(5.5, 3), layout="constrained")
seen = {"good": "“good”, in 45 texts", "zeppelin": "“zeppelin”, in 1"}
lines = {name: (strengths, weights[:, words.vocabulary_[word]]) for word, name in seen.items()}
plot.lines(lines, "C (less weight decay to the right)", "Weight", ax).set_xscale("log")
figure.savefig("rare-word.png")
