"""Reading and running a pretrained sentence encoder: a toy whose vectors are known, and then a real one."""

import json
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from oddsmith.features.text import sentences
from oddsmith.support import progress
from oddsmith.support.errors import ModelFileError, OptionError
from oddsmith.training.pretrained import load_encoder
from tests import toy_encoder

TEXT = "a warm and clever film"
TOKENS = toy_encoder.token_vectors(TEXT)


def unit(vector):
    return vector / np.linalg.norm(vector)


def toy(folder, settings=None, **options):
    return load_encoder(str(toy_encoder.write(folder, settings, **options)))


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({}, TOKENS.sum(axis=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, TOKENS[0]),
        ({"pooling_mode_max_tokens": True}, TOKENS.max(axis=0)),
        ({"pooling_mode": "lasttoken"}, TOKENS[5]),
        ({"pooling_mode": "weightedmean"}, np.arange(1, 7) @ TOKENS),
        ({"pooling_mode": ["cls", "mean_sqrt_len_tokens"]}, np.append(TOKENS[0], TOKENS.sum(axis=0) / 6**0.5)),
    ],
)
def test_the_models_own_pooling_is_followed(tmp_path, stated, expected):
    modules = [{"path": "2_Pooling", "type": "sentence_transformers.models.Pooling"}]
    encoder = toy(tmp_path, {"modules.json": modules, "2_Pooling/config.json": stated})
    np.testing.assert_allclose(encoder.embed([TEXT])[0], unit(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "n_tokens"),
    [
        ({"sentence_bert_config.json": {"max_seq_length": 3}, "config.json": {"max_position_embeddings": 5}}, 3),
        ({"tokenizer_config.json": {"model_max_length": 4}, "config.json": {"max_position_embeddings": 5}}, 4),
        ({"tokenizer_config.json": {"model_max_length": 1e30}, "config.json": {"max_position_embeddings": 5}}, 5),
    ],
)
def test_the_models_own_length_is_followed(tmp_path, settings, n_tokens):
    found = toy(tmp_path, settings).embed([TEXT])[0]
    np.testing.assert_allclose(found, unit(TOKENS[:n_tokens].sum(axis=0)), atol=1e-6)


def test_a_vector_does_not_depend_on_its_batch(tmp_path):
    encoder, texts = toy(tmp_path, eight_bit=True), ["the plot", "superb plot", "a dreadful film", "the film"]
    alone = [replace(encoder).embed([text])[0] for text in texts]
    np.testing.assert_array_equal(encoder.embed(texts), alone)


def test_each_distinct_text_is_embedded_once_with_progress(tmp_path):
    encoder, lines = toy(tmp_path), []
    with progress.watched_by(lines.append):
        first = encoder.embed(["good", None, "bad", " ", "good", ""])
        again = encoder.embed(["bad", "dull", "good"])
    assert [line for line in lines if "texts" in line] == ["Embedding · 2 of 2 texts", "Embedding · 1 of 1 texts"]
    assert first.any(axis=1).tolist() == [True, False, True, False, True, False]
    np.testing.assert_array_equal(first[[2, 4]], again[[0, 2]])


def test_only_so_many_texts_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "_REMEMBERED_TEXTS", 3)
    encoder = toy(tmp_path)
    for word in toy_encoder.GOOD:
        expected = unit(toy_encoder.token_vectors(word).sum(axis=0))
        np.testing.assert_allclose(encoder.embed(["film", word])[1], expected, atol=1e-6)
        assert len(encoder._memory.vectors) <= 3


def test_an_encoder_that_has_run_can_be_pickled(tmp_path):
    vectors = (encoder := toy(tmp_path)).embed([TEXT])
    pickled = pickle.dumps(encoder)
    assert TEXT.encode() not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).embed([TEXT]), vectors)


def test_weights_in_another_file_are_refused(tmp_path, monkeypatch):
    encoder, file = toy(tmp_path), tmp_path / "onnx/model.onnx"
    onnx.save(toy_encoder.graph(), file, save_as_external_data=True, location="weights", size_threshold=0)
    monkeypatch.chdir(file.parent)  # where ONNX Runtime would look for them
    with pytest.raises(OptionError, match="external data"):
        load_encoder(str(tmp_path))
    with pytest.raises(ModelFileError, match="external data"):
        replace(encoder, graph=np.fromfile(file, np.uint8)).embed([TEXT])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("onnx/model.onnx", None, "has no ONNX file"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("onnx/model.onnx", "a pointer to a large file", "Cannot use the model"),
        ("tokenizer.json", "{", "Cannot use the model"),
        ("1_Pooling/config.json", json.dumps({"pooling_mode": "median"}), "'median', is unknown"),
    ],
)
def test_a_faulty_folder_is_explained(tmp_path, file, content, message):
    path = toy_encoder.write(tmp_path, {"1_Pooling/config.json": {}}) / file
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(OptionError, match=message):
        load_encoder(str(tmp_path))


def test_a_path_that_leads_nowhere_is_explained(tmp_path):
    with pytest.raises(OptionError, match="There is no folder"):
        load_encoder(str(tmp_path / "encoder"))


@pytest.mark.parametrize("library", ["onnxruntime", "tokenizers", "huggingface_hub"])
def test_a_missing_extra_is_named(monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(OptionError, match=r"pip install '\.\[embed\]'"):
        load_encoder(None)


def test_an_unreachable_hub_is_explained(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"film {row},{row % 2}\n" for row in range(20)))
    command = [sys.executable, "-m", "oddsmith", "train", "rows.csv", "--text", "text", "--embed", "-o", "m.odds"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # it never listens, so connections are refused
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path / "cache")}
        environment = os.environ | hub | {"no_proxy": "127.0.0.1"}
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 2
    assert "Cannot download Xenova/all-MiniLM-L6-v2" in run.stderr
    assert "Traceback" not in run.stderr


def test_the_default_model_gives_its_published_similarities():
    """The sentences and cosines of the sentence-transformers quickstart, which are for the model in float32."""
    encoder = load_encoder(None)
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = encoder.embed([*texts, "word " * 2000])
    cosines = (vectors @ vectors.T)[[0, 0, 1], [1, 2, 2]]
    np.testing.assert_allclose(cosines, [0.6660, 0.1046, 0.1411], atol=0.03)
    np.testing.assert_array_equal(replace(encoder).embed(texts[1:2])[0], vectors[1])
