"""Run the code of docs/guide.md, and draw its pictures from the results, into the current folder."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from oddsmith import KNeighborsClassifier, LogisticRegression, MLPClassifier, plot

GUIDE = Path(__file__).parents[2] / "docs/guide.md"
BLUE, RED, GREY, INK = "#0072b2", "#d55e00", "#b9c0c9", "#1c2430"


def title(ax, text):
    ax.set_title(text, loc="left", size=10, weight="bold", color=INK)


def lines(series, x_name, y_name, ax, **style):
    """As `plot.lines`, with no legend for a single line."""
    plot.lines(series, x_name, y_name, ax, **style)
    if len(series) == 1:
        ax.get_legend().remove()


def contours(guide, ax):
    across, up = np.linspace(-2.6, 3.4, 50), np.linspace(-0.3, 4.3, 50)
    costs = [[guide.cost(np.array([w0, w1])) for w0 in across] for w1 in up]
    ax.contour(across, up, costs, guide.cost(guide.best) + np.geomspace(0.05, 30, 8), colors=GREY, linewidths=0.7)
    ax.plot(*guide.best, "*", color=INK, markersize=9, zorder=5)
    ax.grid(False)
    ax.set_aspect("equal")


def regression(guide, left, right):
    fitted = guide.X @ guide.best
    lines({"best": (guide.x, fitted)}, "x", "y", left)
    left.vlines(guide.x, fitted, guide.y, color=GREY, linewidth=0.8)
    left.scatter(guide.x, guide.y, 9, INK, zorder=3)
    title(left, "The best line, and its errors")
    starts = np.array([[-1.5, 1], [0, 0.5], [2, 0.3], [2.5, 3], [0.5, 3.7], [-1.5, 3.8]])
    lines({"starts": tuple(starts.T)}, "w₀", "w₁", right, linestyle="", marker=".", color=RED)
    steps = -0.07 * np.array([guide.gradient(start) for start in starts])
    right.quiver(*starts.T, *steps.T, color=RED, angles="xy", scale_units="xy", scale=1, width=0.007, zorder=3)
    contours(guide, right)
    title(right, "The cost J, and the direction −∇J")


def rates(guide, ax):
    plot.training_curves({rate: list(map(guide.cost, guide.descend(rate))) for rate in (0.003, 0.1, 0.285)}, ax)
    ax.set_xlabel("Step")
    ax.set_ylabel("Cost")


def descents(guide, *axes):
    for ax, (name, path) in zip(axes, guide.paths.items(), strict=True):
        lines({name: tuple(np.transpose(path))}, "w₀", "w₁" if ax is axes[0] else "", ax, marker=".", ms=3, lw=0.9)
        contours(guide, ax)
        title(ax, name.capitalize())


def perceptron(guide, left, middle, right):
    by_hand = np.array([-1.5, 1, 1])
    unit = SimpleNamespace(coef_=by_hand[None, 1:], intercept_=by_hand[0], predict=lambda X: X.sum(axis=1) >= 1.5)
    title(plot.decision_boundary(unit, guide.corners[:, 1:], guide.AND, left, legend=False), "AND, by (−1.5, 1, 1)")
    for ax, name, labels in ((middle, "AND", guide.AND), (right, "XOR", guide.XOR)):
        title(plot.weight_space(guide.corners, labels, ax, first_weight=-1.5), f"{name}'s weights, at w₀ = −1.5")


def losses(guide, left, right):
    names = ["log_loss", "squared_sigmoid", "squared_error", "hinge"]
    plot.losses(names, left)
    plot.losses(names, right, slopes=True).get_legend().remove()


def rare_word(guide, ax):
    Cs = np.geomspace(0.01, 1e4, 19)
    weights = np.array(
        [LogisticRegression(C=C, fit_intercept=False).fit(guide.counts, guide.liked).coef_[0] for C in Cs]
    )
    series = {"“good”, in 10 texts": (Cs, weights[:, 1]), "“zeppelin”, in 1": (Cs, weights[:, 2])}
    plot.lines(series, "C (a weaker prior to the right)", "Weight", ax).set_xscale("log")


def expected_loss(guide, ax):
    p = np.array([0, 0.3])
    passing, blocking = (np.c_[1 - p, p] @ guide.L).T
    plot.lines({"pass": (p, passing), "block": (p, blocking)}, "Probability of fraud", "Expected loss", ax)
    ax.axvline(0.1, color=GREY, linewidth=1)


def softmax(guide, left, right):
    plot.decision_boundary(guide.three, guide.spots, guide.kinds, left, legend=False)
    left.axhline(0.5, color=INK, linewidth=1, linestyle=":")
    across = np.linspace(-4, 4, 100)
    chances = guide.softmax(np.c_[across, np.full(100, 0.5)] @ guide.W)
    series = {f"class {kind}": (across, chances[:, kind]) for kind in range(3)}
    plot.lines(series, "x₁, along the dotted line", "Probability", right)


def neurons(guide, left, right):
    plot.activations(ax=left)
    network = MLPClassifier.from_weights([[[1, 1], [1, 1]], [[1], [-1]]], [[-0.5, -1.5], [-0.5]])
    plot.decision_boundaries({"XOR, with a hidden layer": network}, guide.corners[:, 1:], guide.XOR, [right])


def backpropagation(guide, left, right):
    a, (J, for_w, for_b) = guide.sigmoid(-1), guide.neuron(0.5, -2)
    nodes = {  # each one's place, value and derivative
        "w": ((0, 2), 0.5, for_w),
        "b": ((0, 0), -2, for_b),
        "z = 2w + b": ((1, 1), -1, for_b),
        "a = σ(z)": ((2.3, 1), a, a - 1),
        "J = (a − 1)²/2": ((3.7, 1), J, 1),
    }
    box, boxes = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": INK}, []
    for name, ((across, up), value, derivative) in nodes.items():
        boxes.append(left.text(across, up, name, ha="center", va="center", size=9, bbox=box))
        left.text(across, up + 0.3, f"{value:.3g}".replace("-", "−"), ha="center", size=9, color=BLUE)
        left.text(across, up - 0.45, f"{derivative:.3g}".replace("-", "−"), ha="center", size=9, color=RED)
    for start, end in ((0, 2), (1, 2), (2, 3), (3, 4)):
        tail, head = boxes[start], boxes[end]
        arrow = {"arrowstyle": "-|>", "color": INK, "patchA": tail.get_bbox_patch(), "patchB": head.get_bbox_patch()}
        left.annotate("", head.get_position(), tail.get_position(), arrowprops=arrow)
    left.text(4.3, 2, "values go forwards →", ha="right", size=9, color=BLUE)
    left.text(4.3, -0.1, "← derivatives of J go backwards", ha="right", size=9, color=RED)
    left.set(xlim=(-0.3, 4.4), ylim=(-0.6, 2.6))
    left.axis("off")
    steps = np.geomspace(1e-13, 1, 27)
    lines({"error": (steps, abs(guide.difference(steps) - for_w))}, "h", "Error of the finite difference", right)
    right.set(xscale="log", yscale="log")


def network(guide, *axes):
    ours = SimpleNamespace(predict=lambda X: np.tanh(np.c_[np.ones(len(X)), X] @ guide.W1) @ guide.w2 > 0)
    models = {"Linear": guide.straight, "Eight hidden neurons": ours}
    plot.decision_boundaries(models, guide.points[guide.train], guide.side[guide.train], axes)


def neighbours(guide, *axes):
    examples = guide.points[guide.train], guide.side[guide.train]
    plot.decision_boundaries(
        {f"k = {k}": KNeighborsClassifier(k).fit(*examples) for k in (1, 15, 151)}, *examples, axes
    )


PICTURES = {  # each one's height, and the widths of its plots, in inches
    regression: (3, [4, 4]),
    rates: (2.8, [5.5]),
    descents: (2.2, [2.3] * 4),
    perceptron: (3, [3] * 3),
    losses: (3, [4.5, 4.5]),
    rare_word: (2.8, [5.5]),
    expected_loss: (2.6, [5]),
    softmax: (3, [3.5, 4.5]),
    neurons: (2.8, [4.5, 3.5]),
    backpropagation: (2.7, [5.8, 3.2]),
    network: (2.7, [4, 4]),
    neighbours: (2.3, [3] * 3),
}


def main():
    names = {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", GUIDE.read_text(encoding="utf-8"), re.M | re.S)), names)
    for draw, (height, widths) in PICTURES.items():
        path = f"{draw.__name__.replace('_', '-')}.png"
        figure = Figure((sum(widths), height), layout="constrained")
        draw(SimpleNamespace(**names), *figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0])
        figure.savefig(path)
        Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    main()
