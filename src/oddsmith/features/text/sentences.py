"""A frozen, pretrained sentence encoder, run by ONNX Runtime."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from oddsmith.support import progress
from oddsmith.support.errors import ModelFileError, OptionError
from oddsmith.support.threads import pipelined, thread_count
from oddsmith.support.types import Array

POOLINGS: dict[str, Callable[[Array], Array]] = {  # from (tokens, width), by the names of sentence-transformers
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
    "max": lambda tokens: tokens.max(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: np.average(tokens, axis=0, weights=np.arange(1, len(tokens) + 1)),
}
_INPUTS: dict[str, Callable[[Array], Array]] = {  # from the tokens' ids
    "input_ids": lambda ids: ids,
    "attention_mask": np.ones_like,
    "token_type_ids": np.zeros_like,
    "position_ids": lambda ids: np.arange(len(ids), dtype=ids.dtype),
}
_OUTPUTS = ("sentence_embedding", "last_hidden_state", "token_embeddings")  # in order of preference
# A tensor that lies in another file names it under this key. Protobuf puts the key's length, 8, before it, and a
# length that is padded to more bytes ends in 0.
_EXTERNAL_DATA_KEYS = (b"\x08location", b"\x00location")
_TEXTS_PER_JOB = 16
_REMEMBERED_TEXTS = 1 << 16


def import_extra(module: str) -> Any:
    """One of the libraries of the `embed` extra."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or else ONNX Runtime reports its use over the network
    try:
        return import_module(module)
    except ImportError:
        raise OptionError(
            "--embed, and models trained with it, need the embed extra. In a clone of Oddsmith, run: "
            "pip install '.[embed]'"
        ) from None


class Runner:
    """A tokenizer and a session, which any number of threads may share."""

    def __init__(self, graph: bytes, tokenizer: bytes, pooling: Sequence[str], max_tokens: int) -> None:
        runtime, tokenizers = import_extra("onnxruntime"), import_extra("tokenizers")
        if any(key in graph for key in _EXTERNAL_DATA_KEYS):
            raise ValueError("its weights are ONNX external data, which lies in another file")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # each of our threads runs a text of its own
        options.log_severity_level = 4  # errors are raised, so they need not be printed too
        options.add_session_config_entry("session.load_model_format", "ONNX")
        self._session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
        self._inputs = {own.name: np.int32 if "int32" in own.type else np.int64 for own in self._session.get_inputs()}
        if unknown := sorted(self._inputs.keys() - _INPUTS.keys()):
            raise ValueError(f"it asks for the input {unknown[0]!r}, which is not made from a text")
        outputs = [own.name for own in self._session.get_outputs()]
        self._output = next((name for name in _OUTPUTS if name in outputs), outputs[0])
        self._poolings = [POOLINGS[name] for name in pooling]

        truncation = {"max_length": max_tokens, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
        settings = json.loads(tokenizer) | {"truncation": truncation, "padding": None}
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
        if hasattr(self._tokenizer, "compile"):  # from tokenizers 1.0, beside which transformers cannot be installed
            self._tokenizer = self._tokenizer.compile()

    def vector(self, text: str) -> Array | None:
        """The text's embedding, of unit length; None if it has no tokens.

        Texts run one at a time, because an 8-bit model rounds a whole batch on one scale, by which each text would
        change the others' vectors.
        """
        if not (ids := self._tokenizer.encode(text).ids):
            return None
        inputs = {name: _INPUTS[name](np.array(ids, dtype))[None] for name, dtype in self._inputs.items()}
        found = self._session.run([self._output], inputs)[0][0].astype(np.float32, copy=False)
        if found.ndim > 1:
            found = np.concatenate([pool(found) for pool in self._poolings], dtype=np.float32)
        if not np.isfinite(length := np.linalg.norm(found)):
            raise ValueError("it gives numbers that are not finite")
        return found / (length or 1)


class _Memory:
    """The vectors of texts that were embedded lately."""

    def __init__(self) -> None:
        self.vectors: dict[str, Array | None] = {}
        self.room = _REMEMBERED_TEXTS


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    """A whole ONNX model and its tokenizer. ONNX Runtime is loaded only when there is a text to embed."""

    name: str
    graph: Array  # the bytes of the ONNX file
    tokenizer: Array  # the bytes of tokenizer.json
    pooling: tuple[str, ...]  # with several, their vectors are joined
    max_tokens: int
    width: int

    def __post_init__(self) -> None:
        if not self.pooling or not POOLINGS.keys() >= set(self.pooling):
            raise ValueError("the sentence encoder's pooling is unknown")

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A session cannot be pickled, and the remembered texts should not be."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def reserve(self, n_texts: int) -> None:
        """Remember this many more texts, for work that goes over them several times."""
        self._memory.room += n_texts

    def embed(self, texts: Sequence[str | None]) -> Array:
        """A float32 row for each text: of unit length or, for a text that is missing or blank, 0."""
        remembered = self._memory.vectors
        distinct = dict.fromkeys(text for text in texts if text and not text.isspace())
        new = [text for text in distinct if text not in remembered]
        vectors = {text: remembered.get(text) for text in distinct} | dict(zip(new, self._vectors(new), strict=True))
        if len(remembered) + len(new) <= self._memory.room:
            remembered.update(vectors)
        else:
            self._memory.vectors = vectors  # a new dictionary, as another thread may be reading the old
        rows = np.zeros((len(texts), self.width), np.float32)
        for row, text in zip(rows, texts, strict=True):
            if text and (vector := vectors.get(text)) is not None:
                row[:] = vector
        return rows

    def _vectors(self, texts: list[str]) -> list[Array | None]:
        vectors: list[Array | None] = []
        if not texts:
            return vectors
        jobs = (texts[start : start + _TEXTS_PER_JOB] for start in range(0, len(texts), _TEXTS_PER_JOB))
        try:
            with progress.stage("Embedding"):
                runner = self._runner
                for done in pipelined(lambda job: list(map(runner.vector, job)), jobs, thread_count()):
                    vectors += done
                    progress.report(f"{len(vectors):,} of {len(texts):,} texts")
        except OptionError:
            raise
        except Exception as error:  # the two libraries' errors have no narrower class in common
            raise ModelFileError(
                f"The sentence encoder {self.name} cannot run: {str(error)[:300]}. "
                "Upgrade onnxruntime and tokenizers, or train with another --embed-model."
            ) from error
        return vectors

    @cached_property
    def _memory(self) -> _Memory:
        return _Memory()

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.graph.tobytes(), self.tokenizer.tobytes(), self.pooling, self.max_tokens)
