"""A whole model as an ONNX graph: its inputs, a loop that scores them a tile at a time, and its decision."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from onnx import checker, helper

import oddsmith
from oddsmith.model.export.onnx.tensors import ML_DOMAIN, Nodes, Tensor, element_type, stacked
from oddsmith.model.export.onnx.tile import Tile, input_columns
from oddsmith.support.errors import ExportError, OptionError
from oddsmith.support.terminal import quoted

if TYPE_CHECKING:
    from oddsmith.model.model import Model

_OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid(ML_DOMAIN, 2)]  # 20 is the first that can trim strings
_TILE_ROWS = 512  # so that a tile's terms stay in cache, and memory does not grow with terms × rows


def write_graph(model: "Model") -> bytes:
    number_columns, word_columns = input_columns(model.schema)
    dtypes = dict.fromkeys(number_columns, np.float64) | dict.fromkeys(word_columns, object)
    prefix = "_"
    while any(name.startswith(prefix) for name in dtypes):
        prefix += "_"
    graph = Nodes(prefix)
    inputs = {name: Tensor(graph, name, dtypes[name]) for name in [*model.columns, *dtypes] if name in dtypes}
    numbers, words = (
        stacked([inputs[name].apply("Unsqueeze", [0]) for name in names]) if names else None
        for names in (number_columns, word_columns)
    )
    outputs = []
    for name, (tensor, shape) in _outputs(model, _scores(model, graph, numbers, words)).items():
        if name in inputs:
            raise OptionError(f"The column {quoted(name)} has the name of an ONNX output. Rename it, and train again.")
        graph.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        outputs.append(replace(tensor, name=name).described(["N", *shape]))
    described = [tensor.described(["N"]) for tensor in inputs.values()]
    written = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "oddsmith", described, outputs, graph.constants),
        opset_imports=_OPSETS,
        producer_name="oddsmith",
        producer_version=oddsmith.__version__,
    )
    helper.set_model_props(written, {"classes": json.dumps(model.classes.tolist())})
    if written.ByteSize() > checker.MAXIMUM_PROTOBUF:
        raise ExportError("A model of over 2 GB", "Train it on fewer levels")
    return written.SerializeToString()


def _scores(model: "Model", graph: Nodes, numbers: Tensor | None, words: Tensor | None) -> Tensor:
    """(rows, outputs), with any offsets. With no rows, the loop still scores one empty tile."""
    body, inputs = Nodes(f"{graph.name()}_"), numbers or words
    assert inputs
    turn, going_on, done = (Tensor(body, body.name(), dtype) for dtype in (np.int64, bool, np.float64))
    start = turn * [_TILE_ROWS]
    ends = start, start + _TILE_ROWS
    tile = Tile(
        model.schema, *(own and replace(own, graph=body).apply("Slice", *ends, [1]) for own in (numbers, words))
    )
    scores, exposure = model.predictor.traced(tile), model.schema.exposure
    extended = done.apply("SequenceInsert", scores + tile.offsets(exposure.name) if exposure else scores)
    before, after = (
        helper.make_tensor_sequence_value_info(own.name, element_type(np.float64), None) for own in (done, extended)
    )
    taken, given = (
        [turn.described([]), going_on.described([]), before],
        [going_on.apply("Identity").described([]), after],
    )
    n_turns = (inputs.apply("Shape", dtype=np.int64, start=1).apply("Squeeze") - 1) / _TILE_ROWS + 1
    nothing = graph.add("SequenceEmpty", [], np.float64, dtype=element_type(np.float64))
    loop = helper.make_graph(body.nodes, "tile", taken, given, body.constants)
    tiles = graph.add("Loop", [n_turns, graph.constant(True), nothing], np.float64, body=loop)
    return tiles.apply("ConcatFromSequence", axis=0)


def _outputs(model: "Model", scores: Tensor) -> dict[str, tuple[Tensor, list[int]]]:
    """Each output, and its shape beyond the rows."""
    if not (n_classes := len(model.classes)):
        scores = scores.reshape(-1)
        return {"prediction": (scores.where(scores.apply("IsNaN"), model.response.traced(scores)), [])}
    if (thresholds := getattr(model, "thresholds", None)) is not None:
        probabilities = scores.sigmoid()
        chosen = probabilities.apply("GreaterOrEqual", thresholds)
        return {"prediction": (chosen, [n_classes]), "probabilities": (probabilities, [n_classes])}
    scores = scores.class_scores(model.predictor.n_outputs)
    probabilities = scores.apply("Softmax")
    merits = scores if model.costs is None else probabilities @ -model.costs
    best = merits.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0, select_last_index=int(n_classes == 2))
    prediction = scores.graph.constant(model.classes).rows(best)
    return {"prediction": (prediction, []), "probabilities": (probabilities, [n_classes])}
