"""Folders of text encoders as whole models, against the same models in NumPy."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load

from checkpoints import metadata_of, write
from client import assert_same, safetensors_body
from daemon import run_q8d, usable_isas
from samples import floats
from text_folders import (
    ARCHITECTURES,
    POOLINGS,
    VOCABULARY,
    TextFolder,
    random_texts,
    wordpiece_tokenizer,
    write_modules,
)

EXACT = ("--precision", "float32")


def try_infer(server, texts, model="m", **arguments):
    body = {"input": texts, **arguments}
    return server.client.post(f"/v1/models/{model}/infer", body, format="safetensors")


def infer(server, texts, model="m", **arguments):
    return try_infer(server, texts, model, **arguments).output()


def describe(server, model="m"):
    return server.client.get(f"/v1/models/{model}").json()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def edit(path, **changes):
    write(path, json.loads(path.read_text()) | changes)


# ---- What a folder says is followed ----


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_each_architecture_embeds(start_server, tmp_path, rng, model_type):
    folder = TextFolder(tmp_path / "m", model_type, max_tokens=128)
    texts = ["", *random_texts(rng, 20), *random_texts(rng, 4, most_words=200)]
    expected = folder.expected(texts)
    assert_close(infer(start_server("--models", folder.path, *EXACT), texts), expected)

    server = start_server("--models", folder.path)
    assert np.sum(infer(server, texts) * expected, axis=1).min() > 0.999
    model = describe(server)
    assert (model["task"], model["max_tokens"], model["warnings"]) == ("embed", 128, [])
    assert model["inputs"] == [{"name": "input", "dtype": "string", "shape": [-1]}]
    assert model["outputs"] == [{"name": "output", "dtype": "float32", "shape": [-1, 24]}]
    assert {tensor["name"] for tensor in model["tensors"]} - set(folder.tensors) <= {
        "q8d_tokenizer",
        "relative_bias",
    }


@pytest.mark.parametrize("model_type", ARCHITECTURES)
@pytest.mark.parametrize("labels", [("score",), ("no", "maybe", "yes")], ids=len)
def test_each_architecture_has_its_head(start_server, tmp_path, rng, model_type, labels):
    folder = TextFolder(tmp_path / "m", model_type, labels)
    server = start_server("--models", folder.path, *EXACT)
    texts, pairs = random_texts(rng, 12, most_words=25), random_texts(rng, 12, most_words=25)
    assert_close(infer(server, texts), folder.expected(texts))
    assert_close(infer(server, texts, pair=pairs), folder.expected(texts, pairs))
    assert describe(server)["task"] == ("rerank" if len(labels) == 1 else "classify")
    best = server.client.post("/v1/models/m/infer", {"input": texts, "top_k": 1}).json()["labels"]
    assert best == [[labels[i]] for i in folder.expected(texts).argmax(1)]


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("include_prompt", [True, False])
def test_poolings_and_prompts(start_server, tmp_path, rng, pooling, include_prompt):
    folder = TextFolder(
        tmp_path / "m",
        pooling=pooling,
        normalize=False,
        prompts={"query": "what is the query: ", "document": "passage: ", "none": ""},
        default_prompt_name="document",
        include_prompt=include_prompt,
    )
    server = start_server("--models", folder.path, *EXACT)
    texts = random_texts(rng, 8)
    assert_close(infer(server, texts), folder.expected(texts))
    for name in ("query", "none"):
        assert_close(infer(server, texts, prompt_name=name), folder.expected(texts, None, name))
    try_infer(server, texts, prompt_name="q").error(400, "invalid_argument", "query, document")


@pytest.mark.parametrize("activation", ["gelu_new", "relu"])
def test_activations_and_dense_modules(start_server, tmp_path, rng, activation):
    folder = TextFolder(tmp_path / "m", activation=activation, dense=7, pooling="cls")
    texts = random_texts(rng, 8)
    assert_close(
        infer(start_server("--models", folder.path, *EXACT), texts), folder.expected(texts)
    )


def test_files_as_older_libraries_save_them(start_server, tmp_path, rng):
    folder = TextFolder(tmp_path / "m", pooling="max")
    texts = random_texts(rng, 8, most_words=40)
    expected = infer(start_server("--models", folder.path), texts)

    old = tmp_path / "old/0_Transformer"
    shutil.copytree(folder.path / "1_Pooling", old.parent / "1_Pooling")
    flags = {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}
    write(old.parent / "1_Pooling/config.json", flags)
    modules = [("Transformer", old.name), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    write_modules(old.parent, *modules)
    renamed = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in folder.tensors.items()
    }
    write(old / "model.safetensors", renamed | {"cls.predictions.bias": floats(rng, 5)})
    write(old / "config.json", b"\xef\xbb\xbf" + json.dumps(folder.config).encode())
    write(old / "vocab.txt", "\r\n".join(VOCABULARY).encode())
    write(old / "tokenizer_config.json", {"do_lower_case": True, "model_max_length": 32})
    assert_same(infer(start_server("--models", old.parent), texts, "old"), expected)


def test_a_bare_encoder_takes_the_mean_and_says_so(start_server, tmp_path, rng):
    folder = TextFolder(tmp_path / "m", normalize=False)
    (folder.path / "modules.json").unlink()
    server = start_server("--models", folder.path, *EXACT)
    texts = random_texts(rng, 4)
    assert_close(infer(server, texts), folder.expected(texts))
    (warning,) = describe(server)["warnings"]
    assert "mean of its tokens" in warning


def test_the_length_limit(start_server, tmp_path):
    folder = TextFolder(tmp_path / "m", "roberta", max_tokens=6)
    server = start_server("--models", folder.path)
    texts = ["the cat", "the cat sat on the mat", "the cat sat on"]
    reply = try_infer(server, texts)
    assert reply.headers["X-Truncated-Inputs"] == "1"
    assert_same(reply.output()[1], reply.output()[2])
    assert "X-Truncated-Inputs" not in try_infer(server, texts[2], truncate=False).ok().headers
    try_infer(server, texts, truncate=False).error(400, "text_too_long", "text 1", "6 tokens")

    edit(folder.path / "tokenizer.json", truncation={"direction": "Left", "max_length": 3})
    server.rescan()
    assert_same(infer(server, texts[1]), infer(server, "sat on the mat"))
    assert_same(infer(server, texts[1], truncation_direction="right"), infer(server, texts[2]))
    edit(folder.path / "tokenizer_config.json", truncation_side="right")
    server.rescan()
    assert_same(infer(server, texts[1]), infer(server, texts[2]))
    (folder.path / "sentence_bert_config.json").unlink()
    server.rescan()
    assert describe(server)["max_tokens"] == 14  # all usable positions


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int8])
@pytest.mark.parametrize("has_extras", [False, True])
def test_model2vec(start_server, tmp_path, rng, dtype, has_extras):
    table = rng.uniform(-100, 100, (9 if has_extras else len(VOCABULARY), 16)).astype(dtype)
    mapping = rng.integers(0, 9, len(VOCABULARY)) if has_extras else np.arange(len(table))
    weights = rng.uniform(0, 2, len(mapping)) if has_extras else np.ones(len(mapping))
    extras = {"mapping": mapping, "weights": weights} if has_extras else {}
    tokenizer = wordpiece_tokenizer()
    write(tmp_path / "m/model.safetensors", {"embeddings": table} | extras)
    write(tmp_path / "m/config.json", {"normalize": True, "max_length": 500})
    write(tmp_path / "m/tokenizer.json", tokenizer.to_str().encode())
    write_modules(tmp_path / "m", ("StaticEmbedding", "."), ("Normalize", "1_Normalize"))
    server = start_server("--models", tmp_path / "m", *EXACT)

    for text in random_texts(rng, 10):
        tokens = tokenizer.encode("cat " + text, add_special_tokens=False).ids
        ids = [i for i in tokens if VOCABULARY[i] != "[UNK]"]
        total = weights[ids] @ np.float64(table[mapping[ids]])
        assert_close(infer(server, "cat " + text)[0], total / np.linalg.norm(total))
    assert not infer(server, ["", "猫"]).any()
    assert (describe(server)["max_tokens"], describe(server)["warnings"]) == (500, [])


def test_a_static_embedding_keeps_unknown_tokens(start_server, tmp_path, rng):
    table = floats(rng, len(VOCABULARY), 8)
    write(tmp_path / "m/0_Static/model.safetensors", {"embedding.weight": table})
    write(tmp_path / "m/0_Static/tokenizer.json", wordpiece_tokenizer().to_str().encode())
    write_modules(tmp_path / "m", ("StaticEmbedding", "0_Static"))
    output = infer(start_server("--models", tmp_path / "m", *EXACT), "cat 猫")
    assert_close(output[0], table[[VOCABULARY.index("cat"), VOCABULARY.index("[UNK]")]].mean(0))


# ---- What is not known is refused by name ----

REFUSALS = [
    ("config.json", {"model_type": "deberta-v2"}, "'deberta-v2'"),
    ("config.json", {"position_embedding_type": "relative_key"}, "'relative_key'"),
    ("config.json", {"hidden_act": "silu"}, "'silu'"),
    ("config.json", {"is_decoder": True}, "is_decoder"),
    ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
    ("config.json", {"num_hidden_layers": 1}, "encoder.layer.1."),
    ("config.json", {"num_hidden_layers": 3}, "no tensor 'encoder.layer.2."),
    ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "2 modes"),
    ("1_Pooling/config.json", {"pooling_mode": "median"}, "'median'"),
    ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "'fill-mask'"),
    ("config_sentence_transformers.json", {"truncate_dim": 8}, "truncate_dim"),
    ("config_sentence_transformers.json", {"default_prompt_name": "q"}, "no prompt 'q'"),
    ("tokenizer.json", {"normalizer": {"type": "Rot13"}}, "Rot13"),
    ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
    ("tokenizer_config.json", {"split_special_tokens": True}, "split_special_tokens"),
    ("config.json", {"num_attention_heads": 5}, "heads"),
    ("sentence_bert_config.json", {"max_seq_length": 2}, "2 special ones"),
]


def assert_stays_a_set_of_weights(server, cause):
    model = describe(server)
    assert "task" not in model and model["steps"] == []
    assert cause in model["warnings"][0]
    try_infer(server, "cat").error(400, "invalid_argument", "set of weights", cause)
    assert cause in server.client.post("/embed?model=m&x=[&x=2", {"inputs": "cat"}).json()["error"]


@pytest.mark.parametrize(("file", "changes", "cause"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_unknown_settings(start_server, tmp_path, file, changes, cause):
    edit(TextFolder(tmp_path / "m", dense=4).path / file, **changes)
    assert_stays_a_set_of_weights(start_server("--models", tmp_path / "m"), cause)


def test_unknown_parts(start_server, tmp_path, rng):
    def check(cause):
        assert_stays_a_set_of_weights(start_server("--models", folder.path), cause)

    folder = TextFolder(tmp_path / "m", labels=("a", "b"))
    edit(folder.path / "config.json", architectures=["BertForTokenClassification"])
    check("BertForTokenClassification")
    edit(folder.path / "config.json", architectures=None)
    check("classifier.")
    write(folder.path / "config.json", b'{"model_type": "bert",}')
    check("config.json: ")
    folder = TextFolder(tmp_path / "m")
    write_modules(folder.path, ("Transformer", ""), ("Pooling", "1_Pooling"), ("CNN", "2_CNN"))
    check("CNN")
    folder = TextFolder(tmp_path / "m")
    write(folder.path / "model.safetensors", folder.tensors | {"lora_A": floats(rng, 2, 24)})
    check("lora_A")
    folder = TextFolder(tmp_path / "m")
    (folder.path / "tokenizer.json").unlink()
    check("no tokenizer.json")
    (folder.path / "tokenizer.json").symlink_to("nowhere")
    check("tokenizer.json")
    folder = TextFolder(tmp_path / "other/m")
    modules = folder.path / "modules.json"
    modules.write_text(modules.read_text().replace("sentence_transformers.models.Pool", "my.Pool"))
    check("my.Pooling is custom code")


def test_token_types_follow_the_tokenizers_settings(start_server, tmp_path):
    def score(**settings):
        write(folder.path / "tokenizer_config.json", settings)
        server = start_server("--models", folder.path, *EXACT)
        return infer(server, "cat", pair="dog"), describe(server)["warnings"]

    folder = TextFolder(tmp_path / "m", labels=("score",))
    typed = folder.expected(["cat"], ["dog"])
    output, (warning,) = score(tokenizer_class="PreTrainedTokenizerFast")
    assert_close(output, typed)
    assert "model_input_names" in warning
    table = folder.tensors["bert.embeddings.token_type_embeddings.weight"]
    table[1] = table[0]
    for settings in (
        {"model_input_names": ["input_ids"]},
        {"tokenizer_class": "TokenizersBackend"},
    ):
        assert_close(score(**settings)[0], folder.expected(["cat"], ["dog"]))


def test_special_tokens_beside_a_vocabulary(start_server, tmp_path):
    folder = TextFolder(tmp_path / "m")
    (folder.path / "tokenizer.json").unlink()
    write(folder.path / "vocab.txt", "\n".join([*VOCABULARY[:-1], "[new]"]).encode())
    write(folder.path / "special_tokens_map.json", {"additional_special_tokens": ["[new]"]})
    client = start_server("--models", folder.path).client
    (tokens,) = client.post("/tokenize", {"inputs": "[new]"}).json()
    assert [token["id"] for token in tokens] == [0, len(VOCABULARY) - 1, 2]


def test_a_mistake_in_a_served_folder_keeps_the_old_version(start_server, tmp_path):
    server = start_server("--models", TextFolder(tmp_path / "m").path)
    before = infer(server, "cat")
    write(tmp_path / "m/sentence_bert_config.json", b'{"max_seq_length": 8,}')
    server.rescan()
    server.wait_for_log("sentence_bert_config.json.*the old version keeps serving")
    assert_same(infer(server, "cat"), before)


def test_a_vocabulary_that_was_cut_off(start_server, tmp_path):
    tokenizer = wordpiece_tokenizer()
    tokenizer.add_tokens([f"word{i}" for i in range(500)])
    folder = TextFolder(tmp_path / "m", tokenizer=tokenizer)
    write(folder.path / "tokenizer.json", wordpiece_tokenizer().to_str().encode())
    (warning,) = describe(start_server("--models", folder.path))["warnings"]
    assert "may not belong together" in warning


def test_tokenizer_files_that_disagree(start_server, tmp_path):
    edit(TextFolder(tmp_path / "m").path / "tokenizer_config.json", do_lower_case=False)
    (warning,) = describe(start_server("--models", tmp_path / "m"))["warnings"]
    assert "do_lower_case false" in warning


# ---- A folder is still a checkpoint ----


def test_its_tensors_and_layers_can_be_used_alone(start_server, tmp_path, rng):
    folder = TextFolder(tmp_path / "m")
    server = start_server("--models", folder.path)
    x = floats(rng, 3, 24)
    for name in ("pooler.dense", "encoder.layer.1.attention.self.key"):
        output = server.client.op(
            "linear", input=x, weight=f"m/{name}.weight", bias=f"m/{name}.bias"
        )
        expected = x @ folder.tensors[f"{name}.weight"].T + folder.tensors[f"{name}.bias"]
        np.testing.assert_allclose(output, expected, atol=0.05 * abs(expected).max())

    head = ("--layers", "pooler.dense,tanh", "--drop-unused")
    for source, name in ((folder.path, "a"), (folder.path / "model.safetensors", "b")):
        assert run_q8d("convert", source, *head, "-o", tmp_path / name).returncode == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_in_int8_its_tensors_are_those_of_a_set_of_weights(start_server, tmp_path):
    folder = TextFolder(tmp_path / "m", labels=("a", "b"))
    client = start_server("--models", folder.path, "--precision", "int8").client
    client.put("/v1/models/set", safetensors_body(folder.tensors)).ok(201)
    ours, theirs = (client.get(f"/v1/models/{m}", format="safetensors").body for m in ("m", "set"))
    for name, tensor in load(theirs).items():
        assert_same(load(ours)[name], tensor)


# ---- The same bytes everywhere ----


@pytest.mark.parametrize(
    "options",
    [{"model_type": "mpnet", "dense": 5}, {"model_type": "bert", "labels": ("a", "b")}],
    ids=["embed", "classify"],
)
def test_a_text_gives_the_same_bytes(start_server, tmp_path, rng, options):
    folder = TextFolder(tmp_path / "m", max_tokens=600, width=72, **options)
    texts = [*random_texts(rng, 150), *random_texts(rng, 6, most_words=900)]
    rng.shuffle(texts)
    server = start_server("--models", folder.path, "--threads", 1, "--isa", "scalar")
    expected = np.concatenate([infer(server, text) for text in texts])
    checksum = describe(server)["checksum"]

    for threads, isa in enumerate(usable_isas(), 1):
        server = start_server("--models", folder.path, "--threads", threads, "--isa", isa)
        assert_same(infer(server, texts), expected)

    file = tmp_path / "converted.safetensors"
    assert run_q8d("convert", folder.path, "-o", file).returncode == 0
    assert metadata_of(file.read_bytes())["q8d_format"] == "2"
    assert server.client.get("/v1/models/m", format="safetensors").body == file.read_bytes()
    server = start_server("--state-dir", tmp_path / "state")
    server.client.put("/v1/models/m", file.read_bytes()).ok(201)
    assert_same(infer(server, texts), expected)
    server.stop()
    server = start_server("--state-dir", tmp_path / "state")
    assert_same(infer(server, texts), expected)
    assert describe(server)["checksum"] == checksum


def test_convert_does_not_check_a_text_model(tmp_path):
    folder, file = TextFolder(tmp_path / "m"), tmp_path / "m.safetensors"
    np.save(tmp_path / "ids.npy", np.int32([2, 5, 3]))
    for samples in (tmp_path / "ids.npy", write(tmp_path / "texts.txt", b"a text\n")):
        result = run_q8d("convert", folder.path, "-o", file, "--check", samples)
        assert result.returncode == 1 and not file.exists()
        assert "takes texts" in result.stderr and "--precision float32" in result.stderr


def test_edited_model_files(client, model_name, tmp_path):
    file = tmp_path / "m.safetensors"
    assert run_q8d("convert", TextFolder(tmp_path / "m").path, "-o", file).returncode == 0
    tensors, metadata = load(file.read_bytes()), metadata_of(file.read_bytes())
    path = f"/v1/models/{model_name}"

    damaged = file.read_bytes().replace(b'max_tokens\\": 32', b'max_tokens\\": 31')
    client.put(path, damaged).error(400, "corrupt_model", "checksum")

    def put(tensors=tensors, **changes):
        kept = {k: v for k, v in metadata.items() if k not in ("q8d_format", "q8d_checksum")}
        return client.put(path, safetensors_body(tensors, **kept | changes))

    steps = json.loads(metadata["steps"])
    put(steps=json.dumps(steps[:-2]), outputs='["hidden"]').error(400, "shape_mismatch", "a row")
    put(inputs='["ids", "mask"]').error(400, "invalid_argument", "'mask'")
    settings = json.loads(metadata["q8d_text"])
    put(q8d_text=json.dumps(settings | {"novelty": 1})).error(400, "unsupported_format", "novelty")
    without = {name: value for name, value in tensors.items() if name != "q8d_tokenizer"}
    put(without).error(400, "missing_argument", "q8d_tokenizer")

    # Without offsets, attention would mix the texts of a request, and of other clients.
    mixing = [
        {k: v for k, v in s.items() if s["op"] != "attention" or k != "offsets"} for s in steps
    ]
    put(steps=json.dumps(mixing)).ok(201)
    client.post(f"{path}/infer", {"input": ["a", "b"]}).error(400, "shape_mismatch", "own row")
