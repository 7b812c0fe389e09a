import random
from unicodedata import normalize

import pytest

from oddsmith import DataError, OptionError
from oddsmith.data.schema.labels import UNSEEN
from oddsmith.data.sources import read


def labelled(labels, name="y"):
    return {"x": [n % 7 for n in range(len(labels))], name: [str(label) for label in labels]}


def test_spellings_are_merged_and_an_identifier_is_left_out(saved, learnt):
    labels = ["0", "0.0", "False", "0"] * 3 + ["1", "1.0", "True", "1"] * 3
    schema, rows = learnt(saved("id,x,y\n" + "".join(f"{100 + k},{k % 2},{v}\n" for k, v in enumerate(labels))), "y")
    assert rows.targets.tolist() == [0] * 12 + [1] * 12
    assert schema.kinds() == {"id": "ignored", "x": "number"}
    assert schema.notes == [
        "Merged the labels '0', '0.0', 'False' into the class '0'.",
        "Merged the labels '1', '1.0', 'True' into the class '1'.",
        "Left out 'id', because it looks like an identifier. To keep it, pass --number id.",
    ]


@pytest.mark.parametrize(
    ("labels", "classes", "targets"),
    [
        (["Yes", "yes ", "Yes", "NO"], ["NO", "Yes"], [1, 1, 1, 0]),
        ([">50K", ">50K.", "<=50K"], ["<=50K", ">50K"], [1, 1, 0]),
        (["'1'", "'-1'", "+1", "-1.0"], ["-1", "1"], [1, 0, 1, 0]),
        (["TRUE", "false", "true"], ["False", "True"], [1, 0, 1]),
        (["10", "9", "2"] * 3, ["2", "9", "10"], [2, 1, 0] * 3),
        (["01", "1", "001"], ["001", "01", "1"], [1, 2, 0]),
        (["é", "e\u0301", "e"], ["e", "é"], [1, 1, 0]),
        (list("aAbBcdef"), list("ABabcdef"), [2, 0, 3, 1, 4, 5, 6, 7]),
        (["EU", "NA", "APAC"], ["APAC", "EU", "NA"], [1, 2, 0]),
        (["none", "mild", "severe"], ["mild", "none", "severe"], [1, 0, 2]),
        (["Yes", "NA", "No", "", "?", "n/a"], ["No", "Yes"], [1, 0]),
        (["1", "NA", "0", "NaN", "null"], ["0", "1"], [1, 0]),
    ],
)
def test_classes(labels, classes, targets, learnt):
    schema, rows = learnt(labelled(labels), "y")
    assert (schema.label.classes, rows.targets.tolist()) == (classes, targets)
    assert bool(schema.notes) == (len({normalize("NFC", label) for label in labels}) > len(classes))


def test_a_label_declared_a_category_is_taken_as_written(learnt):
    assert learnt(labelled(["US", "us", "NA"]), "y", category=("y",))[0].label.classes == ["NA", "US", "us"]


@pytest.mark.parametrize(
    ("labels", "values"),
    [("0011", [0, 1]), ([True, False], [False, True]), ("ab", ["a", "b"]), (["01", "2"], ["01", "2"])],
)
def test_classes_come_back_in_their_own_type(labels, values, learnt):
    found = learnt(labelled(labels), "y")[0].label.values().tolist()
    assert (found, type(found[0])) == (values, type(values[0]))


def test_rows_with_no_label_are_left_out_of_training_and_kept_in_prediction(saved, learnt):
    path = saved("x,y\n1,a\n2,\n3,b\n4, \n")
    schema, rows = learnt(path, "y")
    assert rows.frame["x"].to_list() == [1, 3]
    assert schema.notes == ["Left out the rows that have no label (2 rows: 'data.csv, line 3')."]
    assert schema.apply(read(path, schema=schema)).n_rows == 4


def test_a_label_never_seen_is_reported(learnt):
    schema, _ = learnt(labelled("abab"), "y")
    rows = schema.apply(read(labelled(["B.", "c", "c", "a"])), labelled=True)
    assert rows.targets.tolist() == [1, UNSEEN, UNSEEN, 0]
    assert any("never seen in training" in note and "2 rows: 'c'" in note for note in rows.notes)


RNG, BELL = random.Random(0), random.Random(1)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([RNG.random() for _ in range(50)], "regress"),
        ([RNG.randrange(18, 90) for _ in range(900)], "regress"),
        ([int(RNG.expovariate(0.1)) for _ in range(5000)], "regress"),
        ([60323, 61122, 60171, 61187], "regress"),
        ([min(max(round(BELL.gauss(50, 25)), 0), 100) for _ in range(2000)], "regress"),
        ([min(max(round(BELL.gauss(20, 12)), 0), 30) for _ in range(2000)], "regress"),
        ([10**17 + n for n in range(30)] * 3, "classify"),
        (["1,5", "2,25", "3,75"], "regress"),
        ([0.5, 1.5] * 5, "classify"),
        ([1, 2, 3, 4, 5] * 9, "classify"),
        ([RNG.randrange(100) for _ in range(900)], "classify"),
        ([RNG.randrange(1000) for _ in range(5000)], "classify"),
    ],
)
def test_a_measurement_is_told_from_classes(labels, task, learnt):
    schema, _ = learnt(labelled(labels), "y")
    assert schema.label.task == task
    assert any("is a measurement" in note for note in schema.notes) == (task == "regress")


def test_the_name_label_does_not_make_prices_classes(learnt):
    assert learnt(labelled([1000 * RNG.randrange(50, 400) for _ in range(2000)], "label"))[0].label.task == "regress"


def test_the_task_can_be_dictated(learnt):
    assert learnt(labelled([1, 2, 3] * 4), "y", task="regress")[1].targets.tolist() == [1, 2, 3] * 4
    assert learnt(labelled([0.5, 1, 2] * 4), "y", task="classify")[0].label.classes == ["0.5", "1", "2"]


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        (["a", "A", "a"], None, "only one class, 'a'"),
        (["", " ", "?"], None, "No row of the data has a label"),
        ([f"name{n}" for n in range(99)], None, "a class per row"),
        ([n // 2 for n in range(30_000)], "classify", "limit of 10,000"),
        ([*(n / 4 for n in range(50)), "high"], None, "row 50, column 'y': expected a number, found 'high'"),
        (["a", "b"], "regress", "--task regress needs numbers"),
    ],
)
def test_unusable_labels(labels, task, message, learnt):
    with pytest.raises(DataError, match=message):
        learnt(labelled(labels), "y", task=task)


def test_the_label_is_found_by_its_usual_name_or_else_asked_for(learnt):
    assert learnt(labelled("abab", "Target"))[0].label.name == "Target"
    with pytest.raises(OptionError, match=r"--label.*\nThe likeliest are 'churn', 'x'"):
        learnt(labelled("abab", "churn"))
    with pytest.raises(OptionError, match=r"The likeliest are 'label', 'target'"):
        learnt(labelled("abab", "label") | {"target": list("ccdd")})


@pytest.mark.parametrize(
    ("spellings", "classes", "targets"),
    [
        (["Y", "N", "yes", "no"], ["no", "yes"], [1, 0, 1, 0]),
        (["T", "F", "TRUE", "FALSE"], ["FALSE", "TRUE"], [1, 0, 1, 0]),
        (["yes", "no", "1", "0"], ["0", "1"], [1, 0, 1, 0]),
        (["f", "n", "t", "y"], ["f", "n", "t", "y"], [0, 1, 2, 3]),
    ],
)
def test_initials_join_the_answers_that_they_stand_beside(spellings, classes, targets, learnt):
    schema, rows = learnt({"x": [1.5, 2, 3, 4] * 3, "label": spellings * 3})
    assert (schema.label.classes, rows.targets.tolist()) == (classes, targets * 3)
