"""A tiny, synthetic sentence encoder, laid out as the models of the Hugging Face hub are."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

GOOD = ["good", "great", "superb", "warm", "clever", "splendid"]
BAD = ["bad", "awful", "dull", "poor", "boring", "dreadful"]
WORDS = ["[UNK]", "[CLS]", *GOOD, *BAD, "a", "the", "film", "was", "plot", "and", "very", "quite"]
WIDTH = 8
TABLE = np.random.default_rng(0).normal(scale=0.3, size=(len(WORDS), WIDTH)).astype(np.float32)
TABLE[:, 0] += [2 * (word in GOOD) - 2 * (word in BAD) for word in WORDS]  # so that synonyms are close


def token_vectors(text: str) -> np.ndarray:
    """What the graph gives for a text of known words and spaces."""
    return TABLE[[WORDS.index(word) for word in ["[CLS]", *text.split()]]]


def graph(*, eight_bit: bool = False) -> onnx.ModelProto:
    """In `eight_bit`, the output is rounded on one scale for the whole batch, as a real model's activations are."""
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["exact" if eight_bit else "last_hidden_state"])]
    if eight_bit:
        nodes.append(helper.make_node("DynamicQuantizeLinear", ["exact"], ["rounded", "scale", "zero"]))
        nodes.append(helper.make_node("DequantizeLinear", ["rounded", "scale", "zero"], ["last_hidden_state"]))
    shape = ["batch", "tokens"]
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name in ("input_ids", "attention_mask")]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, [*shape, WIDTH])
    body = helper.make_graph(nodes, "toy", inputs, [output], [numpy_helper.from_array(TABLE, "table")])
    return helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])


def _tokenizer() -> dict:
    first, text = {"SpecialToken": {"id": "[CLS]", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, text],
            "pair": [first, text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [1], "tokens": ["[CLS]"]}},
        },
        "model": {"type": "WordLevel", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }


def write(folder: Path, settings: dict[str, object] | None = None, *, eight_bit: bool = False) -> Path:
    """`settings` has the content of any more JSON files, by their paths."""
    (folder / "onnx").mkdir(parents=True)
    onnx.save(graph(eight_bit=eight_bit), folder / "onnx/model.onnx")
    for name, content in {"tokenizer.json": _tokenizer(), **(settings or {})}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder
