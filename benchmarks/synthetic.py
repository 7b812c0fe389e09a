"""Seeded, synthetic tables and texts whose labels follow a known model, in any shape."""

import numpy as np
import polars as pl

LATIN, CYRILLIC, CHINESE = (ord("a"), 26), (ord("а"), 32), (0x4E00, 3000)  # the first letter, and how many follow
_WORDS, _TOPIC_WORDS, _LEVELS = 50_000, 40, 12


def table(
    n_rows: int, n_numbers: int = 10, n_categories: int = 3, n_classes: int = 2, positives: float = 0.4
) -> pl.DataFrame:
    """Numbers in many units, a third of them with a curved effect, and categories. No classes make a regression."""
    random, n_outputs = np.random.default_rng(0), n_classes if n_classes > 2 else 1
    numbers = random.normal(size=(n_rows, n_numbers)) + 0.5 * random.normal(size=(n_rows, 1))
    effects = np.where(np.arange(n_numbers) % 3, numbers, np.sin(2 * numbers))[:, :20]
    scores = effects @ random.normal(size=(effects.shape[1], n_outputs)) * 2 / np.sqrt(effects.shape[1])
    columns = {f"x{at}": (values * 10 ** (at % 4)).round(3) for at, values in enumerate(numbers.T)}
    for at in range(n_categories):
        levels = (_LEVELS * random.random(n_rows) ** 2).astype(int)
        scores += 0.5 * random.normal(size=(_LEVELS, n_outputs))[levels]
        columns[f"c{at}"] = np.char.add("level ", levels.astype(str))
    if n_classes > 2:
        label = np.char.add("class ", (scores + random.gumbel(size=scores.shape)).argmax(axis=1).astype(str))
    elif n_classes:
        noisy = scores[:, 0] + random.logistic(size=n_rows)
        label = np.where(noisy > np.quantile(noisy, 1 - positives), "yes", "no")
    else:
        label = (scores[:, 0] + random.normal(size=n_rows)).round(3)
    return pl.DataFrame(columns | {"label": label})


def documents(n_rows: int, n_words: int, n_classes: int = 2, script: tuple[int, int] = LATIN) -> pl.DataFrame:
    labels = np.random.default_rng(1).integers(n_classes, size=n_rows)
    return pl.DataFrame({"text": texts(labels, n_words, script), "label": np.char.add("class ", labels.astype(str))})


def texts(classes: np.ndarray, n_words: int, script: tuple[int, int] = LATIN) -> pl.Series:
    """Words by Zipf's law. A few in each text come from the topic of its class or, less often, of any class."""
    random, n_classes = np.random.default_rng(2), classes.max() + 1
    rows = np.repeat(np.arange(len(classes)), random.integers(n_words // 2, n_words * 3 // 2 + 1, len(classes)))
    words = (_WORDS ** random.random(len(rows))).astype(int) - 1
    topical = np.flatnonzero(random.random(len(rows)) < 0.8 / np.sqrt(n_words))
    topics = random.integers(100, 5000, (n_classes, _TOPIC_WORDS))
    owners = np.where(random.random(len(topical)) < 0.6, classes[rows[topical]], random.choice(n_classes, len(topical)))
    words[topical] = topics[owners, random.integers(_TOPIC_WORDS, size=len(topical))]
    spelt = pl.DataFrame({"row": rows, "word": _spellings(random, script).gather(words)})
    return spelt.group_by("row", maintain_order=True).agg(pl.col("word").str.join(" " * (script != CHINESE)))["word"]


def _spellings(random: np.random.Generator, script: tuple[int, int]) -> pl.Series:
    """Commoner words are shorter."""
    first, n_letters = script
    lengths = np.log(np.arange(_WORDS) + 20) / (3.0 if script == CHINESE else 1.4)
    letters = first + (n_letters * random.random((_WORDS, 8)) ** 2).astype(int)
    return pl.Series(["".join(map(chr, word[: int(length)])) for word, length in zip(letters, lengths, strict=True)])
