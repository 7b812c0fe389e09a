"""Read a pretrained sentence encoder from a folder, or from the Hugging Face hub. Nothing else uses the hub."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oddsmith.features.text.meanings import Meanings
from oddsmith.features.text.sentences import POOLINGS, Runner, SentenceEncoder, import_extra
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.memory import Budget
from oddsmith.training.options import size_in_bytes
from oddsmith.training.problem import Problem

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# In 8 bits a model is a quarter of the size, and about twice as quick on one text.
GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_SETTINGS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "config.json",
    "modules.json",
    "sentence_bert_config.json",
    "*Pooling/config.json",
)
_POOLING_FLAGS = {  # how sentence-transformers wrote a pooling before it had `pooling_mode`, in the order of joining
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_USUAL_MAX_TOKENS, _NO_LIMIT = 512, 10**6  # transformers writes a huge number where a tokenizer has no limit
_COPIES_OF_GRAPH, _BYTES_PER_TERM = 3, 40  # a vector is remembered, is a row of the matrix, and is copied for each fit
_TRY_DEFAULT = f"Choose a sentence encoder that has an ONNX file, such as {DEFAULT_MODEL}."


def with_meanings(problem: Problem) -> Problem:
    """The problem with an encoder of its texts' embeddings, if the options ask for one."""
    options, columns = problem.options, problem.schema.names("text")
    if not (options.embed or options.embed_model):
        return problem
    if not columns:
        raise OptionError("--embed needs a text column, and there is none. Name one with --text.")
    encoder = load_encoder(options.embed_model)
    needed = _COPIES_OF_GRAPH * encoder.graph.size + _BYTES_PER_TERM * len(problem.rows) * len(columns) * encoder.width
    if options.memory and needed > Budget.of(size_in_bytes(options.memory)).work:
        raise OptionError(
            f"--embed needs {needed / 1e6:,.0f} MB more for its encoder and the texts' vectors, which do not fit in "
            f"{options.spelled('memory')}. Raise the limit, or leave that option out."
        )
    return replace(problem, meanings=(Meanings.learn(encoder, problem.rows, columns, problem.weights),))


def load_encoder(name: str | None) -> SentenceEncoder:
    """Read the encoder in the folder `name` or, if there is none, the model of that name on the hub."""
    name = name or DEFAULT_MODEL
    for library in ("onnxruntime", "tokenizers"):
        import_extra(library)
    if (folder := Path(name).expanduser()).is_dir():
        graph = next((folder / file for file in GRAPHS if (folder / file).is_file()), None)
    else:
        folder, graph = _download(name)
    if graph is None:
        raise OptionError(f"The model {name} has no ONNX file, such as onnx/model.onnx. {_TRY_DEFAULT}")
    if not (folder / "tokenizer.json").is_file():
        raise OptionError(f"The model {name} has no tokenizer.json. Save its fast tokenizer beside it.")
    try:
        return _read(name, folder, graph)
    except Exception as error:  # from JSON, the tokenizer or ONNX Runtime, which have no narrower class in common
        raise OptionError(f"Cannot use the model {name}: {str(error)[:300].rstrip('. ')}. {_TRY_DEFAULT}") from None


def _download(name: str) -> tuple[Path, Path | None]:
    """The model's folder in the hub's cache, and its best ONNX file. What is cached needs no connection."""
    hub = import_extra("huggingface_hub")
    errors, utils = import_extra("huggingface_hub.errors"), import_extra("huggingface_hub.utils")
    try:
        with progress.stage(f"Fetching {name}"), utils.disable_progress_bars():
            for file in GRAPHS:
                folder = Path(hub.snapshot_download(name, allow_patterns=[*_SETTINGS, file]))
                if (folder / file).is_file():
                    return folder, folder / file
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise OptionError(
            f"There is no folder {name}, and no model of that name that you may read on the Hugging Face hub. "
            "Check --embed-model. A private or gated model needs `hf auth login`."
        ) from None
    except Exception as error:  # the hub's own, those of its HTTP client, and a full disk's
        raise OptionError(
            f"Cannot download {name} from the Hugging Face hub ({type(error.__cause__ or error).__name__}). "
            "Check the name and the connection, or copy the model's folder here and pass --embed-model FOLDER."
        ) from None
    return folder, None


def _read(name: str, folder: Path, graph_file: Path) -> SentenceEncoder:
    graph, tokenizer = graph_file.read_bytes(), (folder / "tokenizer.json").read_bytes()
    pooling, max_tokens = _pooling(folder), _max_tokens(folder)
    # Try a text of full length, to check that the model takes as many tokens as it states.
    vector = Runner(graph, tokenizer, pooling, max_tokens).vector("a " * min(max_tokens, _USUAL_MAX_TOKENS))
    if vector is None or vector.ndim != 1:
        raise ValueError("it gives no vector for a text")
    arrays = np.frombuffer(graph, np.uint8), np.frombuffer(tokenizer, np.uint8)
    return SentenceEncoder(name, *arrays, pooling, max_tokens, len(vector))


def _settings(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else {}


def _pooling(folder: Path) -> tuple[str, ...]:
    """The mean, unless the model states another."""
    places = [module["path"] for module in _settings(folder / "modules.json") if module["type"].endswith("Pooling")]
    settings = _settings(folder / next(iter(places), "1_Pooling") / "config.json")
    stated = settings.get("pooling_mode") or [name for flag, name in _POOLING_FLAGS.items() if settings.get(flag)]
    pooling = (stated,) if isinstance(stated, str) else tuple(stated) or ("mean",)
    if unknown := set(pooling) - POOLINGS.keys():
        raise ValueError(f"its pooling, {unknown.pop()!r}, is unknown")
    return pooling


def _max_tokens(folder: Path) -> int:
    """The length that the model is meant for, or else the most that it can take."""
    meant = _settings(folder / "sentence_bert_config.json").get("max_seq_length")
    truncation = _settings(folder / "tokenizer.json").get("truncation") or {}
    limits = (
        _settings(folder / "tokenizer_config.json").get("model_max_length"),
        _settings(folder / "config.json").get("max_position_embeddings"),
    )
    most = min((limit for limit in limits if limit and 0 < limit < _NO_LIMIT), default=_USUAL_MAX_TOKENS)
    return int(meant or truncation.get("max_length") or most)
