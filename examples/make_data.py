"""Write the synthetic files in this folder. No film, review or customer in them is real."""

import csv
import math
import random
from datetime import date, timedelta
from pathlib import Path

ASPECTS = (
    "the acting|the script|the ending|the plot|the dialogue|the soundtrack|the direction|the cast|the photography|"
    "the pacing|the story|the lead performance|the editing|the first hour|the final act|the humour"
)
ADJECTIVES = {
    "positive": "good|great|superb|wonderful|moving|funny|clever|gripping|beautiful|charming|fresh|convincing|"
    "excellent|memorable|brilliant|original",
    "negative": "bad|awful|dull|boring|clumsy|predictable|flat|tedious|lifeless|confusing|stale|silly|terrible|"
    "forgettable|lazy|weak",
}
VERDICTS = {
    "positive": "I loved it|I would happily see it again|Well worth the ticket|Do not miss it|The two hours flew by|"
    "One of the best films of the year|I left the cinema smiling|Highly recommended|It never puts a foot wrong|"
    "Far better than I expected|It stayed with me for days|I was hooked from the start|A joy from start to finish",
    "negative": "I hated it|I would never see it again|Not worth the ticket|Do not bother|The two hours dragged|"
    "One of the worst films of the year|I left before the end|A waste of time|It never comes to life|"
    "Far worse than I expected|I had forgotten it by the car park|I nearly fell asleep|A mess from start to finish",
}
ASIDES = (
    "I saw it on a Sunday afternoon|It is based on a novel|This is the director's third film|It runs for two hours|"
    "I went with my sister|It is set in a fishing town|The cinema was half full|It follows two brothers|"
    "It is a remake of an old thriller|I knew nothing about it beforehand"
)
OPPOSITE = {"positive": "negative", "negative": "positive"}

NEW_REVIEWS = (
    "A clever script and a wonderful cast. I loved it.",
    "The plot is predictable and the acting is flat. A waste of time.",
    "The story is not good, and the ending is not funny.",
    "The first hour is dull, but the final act is superb. Well worth the ticket.",
    "It is set in a fishing town and runs for two hours.",
)


def pick(draw: random.Random, choices: str) -> str:
    return draw.choice(choices.split("|"))


def opinion(draw: random.Random, mood: str) -> str:
    aspect, verb = pick(draw, ASPECTS), draw.choice(["is", "was"])
    if draw.random() < 0.2:
        return f"{aspect} {verb} not {draw.choice(ADJECTIVES[OPPOSITE[mood]].split('|')[:6])}"
    adverb = draw.choice(["", "", "", "really ", "rather ", "so ", "often "])
    return f"{aspect} {verb} {adverb}{pick(draw, ADJECTIVES[mood])}"


def review(draw: random.Random, label: str) -> str:
    def mood() -> str:  # reviewers are seldom wholly for or against
        return label if draw.random() < 0.88 else OPPOSITE[label]

    sentences = [pick(draw, ASIDES)] if draw.random() < 0.5 else []
    for _ in range(draw.randint(1, 2)):
        first, second = mood(), mood()
        sentence = opinion(draw, first)
        if draw.random() < 0.6:
            sentence += f"{' and' if first == second else ', but'} {opinion(draw, second)}"
        sentences.append(sentence.capitalize())
    if draw.random() < 0.7:
        sentences.append(pick(draw, VERDICTS[mood()]))
    return ". ".join(sentences) + "."


def customer(draw: random.Random, number: int) -> dict[str, object]:
    age, calls = round(draw.triangular(18, 85, 35)), min(int(draw.expovariate(0.6)), 9)
    plan = draw.choices(["monthly", "yearly", "two-year"], [5, 3, 2])[0]
    days, seats = draw.randrange(1460), draw.choices([1, 2, 3, 4], [6, 3, 2, 1])[0]
    bill = {"monthly": 32, "yearly": 26, "two-year": 22}[plan] + 11 * seats + draw.gauss(0, 6)
    score = -2.6 + {"monthly": 1.2, "yearly": -0.2, "two-year": -1.3}[plan] + 0.55 * calls
    score += ((age - 48) / 20) ** 2 + (days - 730) / 600 + (bill - 48) / 30
    return {
        "id": f"C{number:04}",
        "age": age if draw.random() > 0.04 else "",
        "region": draw.choice(["north", "south", "east", "west"]),
        "plan": plan,
        "seats": seats,
        "joined": date(2021, 1, 1) + timedelta(days),
        "support_calls": calls,
        "bill": f"{bill:.2f}",
        "churned": "yes" if draw.random() < 1 / (1 + math.exp(-score)) else "no",
    }


def write(path: Path, rows: list[dict[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main(folder: Path) -> None:
    draw = random.Random(0)
    labels = draw.choices(list(OPPOSITE), k=1200)
    write(folder / "reviews.csv", [{"review": review(draw, label), "sentiment": label} for label in labels])
    write(folder / "new-reviews.csv", [{"review": text} for text in NEW_REVIEWS])
    customers = [customer(draw, number) for number in range(1, 2001)]
    write(folder / "customers.csv", customers[:1500])
    write(folder / "new-customers.csv", customers[1500:])


if __name__ == "__main__":
    main(Path(__file__).parent)
