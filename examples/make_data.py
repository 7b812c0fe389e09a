"""Write the synthetic files in this folder. No film, person, policy or ticket in them is real."""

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

TICKETS = {  # for each team, the things that its tickets name and what they say of them
    "billing": ("invoice|refund|card payment|subscription|receipt", "was charged twice|shows the wrong amount"),
    "delivery": ("parcel|order|courier|tracking number|package", "went to the wrong address|is stuck at the depot"),
    "account": ("password|login code|username|profile|reset link", "has expired|is not recognised"),
    "technical": ("app|update|export|search page|dashboard", "crashes on start|freezes all the time"),
    "returns": ("jacket|kettle|return label|lamp|replacement", "has to go back|was broken in the box"),
}
VAGUE_THINGS = "order|account|purchase"
VAGUE_TROUBLES = "is missing|does not work|has not come|looks wrong|needs changing|is a problem again"
GREETINGS = "||Hello, |Hi, |Good morning, |Urgent: |Sorry to write again, but "
ENDINGS = "|| Please help.| Thanks.| Can you check?| This is the second time.| What should I do?"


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


def loan(draw: random.Random, number: int, debt_growth: float = 1.0) -> dict[str, object]:
    age, debt = draw.randint(21, 70), min(draw.betavariate(3, 7) * debt_growth, 0.95)
    income, late = draw.lognormvariate(10.3 + min(age, 50) / 100, 0.4), min(int(draw.expovariate(1.1)), 6)
    home, years = draw.choices(["rent", "mortgage", "own"], [4, 4, 2])[0], draw.randint(0, min(age - 20, 25))
    score = -2.7 + 8 * max(debt - 0.3, 0) + 0.7 * late - 1.2 * math.log(income / 45_000) + 0.8 * (years < 2)
    score += {"rent": 0.4, "mortgage": 0, "own": -0.5}[home]
    return {
        "id": f"L{number:04}",
        "age_band": "under 35" if age < 35 else "35 to 54" if age < 55 else "55 and over",
        "income": int(round(income, -2)),
        "debt_ratio": f"{debt:.2f}",
        "late_payments": late,
        "years_employed": years if draw.random() > 0.05 else "",
        "home": home,
        "defaulted": "yes" if draw.random() < 1 / (1 + math.exp(-score)) else "no",
    }


def policy(draw: random.Random) -> dict[str, object]:
    age, power = round(draw.triangular(18, 85, 35)), round(draw.triangular(40, 200, 70))
    area, years = draw.choice(["city", "town", "rural"]), min(round(draw.uniform(0.1, 1.6), 2), 1.0)
    rate = 0.2 * {"city": 1.5, "town": 1.0, "rural": 0.7}[area] * math.exp(max(32 - age, 0) / 10 + (power - 100) / 150)
    claims, waited = 0, draw.expovariate(rate)
    while waited < years:
        claims, waited = claims + 1, waited + draw.expovariate(rate)
    return {"driver_age": age, "power_kw": power, "area": area, "years": years, "claims": claims}


def ticket(draw: random.Random) -> dict[str, object]:
    team = draw.choices(list(TICKETS), [3, 3, 2, 2, 1])[0]
    things, troubles = TICKETS[team]
    thing = pick(draw, things if draw.random() < 0.8 else VAGUE_THINGS)
    trouble = pick(draw, troubles if draw.random() < 0.5 else VAGUE_TROUBLES)
    text = f"{pick(draw, GREETINGS)}{pick(draw, 'my|the|our')} {thing} {trouble}.{pick(draw, ENDINGS)}"
    misfiled = draw.random() < 0.02
    return {"text": text[0].upper() + text[1:], "team": draw.choice(list(TICKETS)) if misfiled else team}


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
    write(folder / "loans.csv", [loan(draw, number) for number in range(2500)])
    write(folder / "new-loans.csv", [loan(draw, number) for number in range(2500, 3500)])
    later = [loan(draw, number, debt_growth=1.3) for number in range(3500, 4000)]
    write(folder / "applications.csv", [{key: row[key] for key in row if key != "defaulted"} for row in later])
    write(folder / "policies.csv", [policy(draw) for _ in range(5000)])
    write(folder / "new-policies.csv", [policy(draw) for _ in range(1500)])
    write(folder / "tickets.csv", [ticket(draw) for _ in range(900)])
    write(folder / "new-tickets.csv", [ticket(draw) for _ in range(300)])


if __name__ == "__main__":
    main(Path(__file__).parent)
