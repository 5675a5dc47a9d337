"""Whole text models against their own libraries in float32. -s prints the figures."""

import numpy as np
import pytest
import torch
import transformers
from model2vec import StaticModel
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sentences import read_sentences
from tokenizers import Tokenizer

from minilm import MODEL, published_folder

OTHER_TEXTS = [
    *("a", "?", "7", "hello", "Zürich", "  spaces  around  ", "tab\tand\nnewline", "🙂🙂", "[SEP]"),
    "def add(a, b):\n    return a + b  # adds",
    "https://example.org/a/b?c=d&e=f costs $1,234.56",
    "Der Nachtzug nach Wien fährt heute von Gleis neun ab.",
    "Le pain se garde mieux dans un sac en papier.",
    "Ночной поезд прибывает на девятую платформу.",
    "今天的夜车从九号站台出发。",
    "夜行列車は九番線から発車します。",
    "야간 열차는 9번 승강장에서 출발합니다.",
    "يغادر قطار الليل من الرصيف التاسع.",
    "रात की रेलगाड़ी नौवें प्लेटफ़ॉर्म से जाती है।",
    "รถไฟกลางคืนออกจากชานชาลาที่เก้า",
]


def varied_texts():
    """From one token to past every model's limit."""
    sentences = read_sentences()
    passages = [" ".join(sentences[3 * n : 4 * n]) for n in range(2, 54, 2)]
    return [*OTHER_TEXTS, *sentences, *passages, " ".join(sentences)]


def serve(start_server, folder, *flags):
    client = start_server("--models", f"m={folder}", *flags).client
    assert client.get("/v1/models/m").json()["steps"], client.get("/v1/models/m").json()["warnings"]
    return lambda **body: client.post("/v1/models/m/infer", body, format="npy").output()


def cosines(a, b):
    return np.sum(a * b, 1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize(
    "name",
    [
        MODEL,
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_published_embeddings(start_server, name):
    folder, texts = published_folder(name), varied_texts()
    exact = SentenceTransformer(str(folder), device="cpu").encode(texts, batch_size=8)
    found = cosines(serve(start_server, folder)(input=texts), exact)
    plain = cosines(serve(start_server, folder, "--precision", "int8")(input=texts), exact)
    print(f"\n{name}, {len(texts)} texts: mean cosine {found.mean():.5f}, least {found.min():.5f}")
    print(f"in int8: mean cosine {plain.mean():.5f}, least {plain.min():.5f}")
    assert len(texts) >= 200 and found.mean() >= 0.9995 and found.min() >= 0.995
    unrounded = serve(start_server, folder, "--precision", "float32")(input=texts)
    np.testing.assert_allclose(unrounded, exact, atol=1e-4)


def test_published_reranker(start_server):
    folder, texts = published_folder("cross-encoder/ms-marco-MiniLM-L6-v2"), varied_texts()
    # Every other query is taken from its passage, so that the scores cover their whole range.
    queries = [" ".join(texts[i - i % 2].split()[:5]) for i in range(len(texts))]
    model = CrossEncoder(str(folder), device="cpu", activation_fn=torch.nn.Identity())
    exact = model.predict(list(zip(queries, texts)), batch_size=8)
    errors = serve(start_server, folder)(input=queries, pair=texts)[:, 0] - exact
    rms = np.sqrt(np.mean(errors**2))
    print(f"\nlogits from {exact.min():.1f} to {exact.max():.1f}: RMS error {rms:.3f}")
    assert np.ptp(exact) > 15 and rms <= 0.06


def test_published_classifier(start_server):
    folder = published_folder("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    texts = varied_texts()
    judge = transformers.pipeline("text-classification", str(folder), device="cpu")
    exact = [item["label"] == "POSITIVE" for item in judge(texts, truncation=True)]
    same = serve(start_server, folder)(input=texts).argmax(1) == exact
    print(f"\nthe same label for {same.sum()} of {len(texts)} texts")
    assert same.mean() >= 0.99


# ---- Small random models, saved by the libraries themselves ----

TOKENIZERS = {
    "bert": "google-bert/bert-base-cased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}


def save_random_model(folder, model_type, model_class, **settings):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZERS[model_type])
    tokenizer.model_max_length = 128
    config = transformers.AutoConfig.for_model(
        model_type,
        **{"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2} | settings,
        vocab_size=len(tokenizer),
        initializer_range=0.2,
    )
    model_class.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("model_type", "pooling"),
    list(zip(TOKENIZERS, ["cls", "max", "weightedmean", "lasttoken", "mean_sqrt_len_tokens"])),
)
def test_saved_sentence_transformers(start_server, tmp_path, model_type, pooling):
    encoder = modules.Transformer(save_random_model(tmp_path, model_type, transformers.AutoModel))
    pool = modules.Pooling(32, pooling, include_prompt=False)
    chain = [encoder, pool, modules.Dense(32, 8), modules.LayerNorm(8), modules.Normalize()]
    model = SentenceTransformer(modules=chain, prompts={"query": "find this: "}, device="cpu")
    model.save(str(tmp_path / "saved"))
    infer = serve(start_server, tmp_path / "saved", "--precision", "float32")
    texts = [*varied_texts()[::5], *OTHER_TEXTS, "a <pad> b"]
    for prompt in ({}, {"prompt_name": "query"}):
        exact = model.encode(texts, **prompt)
        np.testing.assert_allclose(infer(input=texts, **prompt), exact, atol=1e-4)


@pytest.mark.parametrize("model_type", TOKENIZERS)
def test_saved_cross_encoders(start_server, tmp_path, model_type):
    model_class = transformers.AutoModelForSequenceClassification
    source = save_random_model(tmp_path, model_type, model_class, num_labels=3)
    model = CrossEncoder(source, device="cpu", activation_fn=torch.nn.Identity())
    model.save(str(tmp_path / "saved"))
    texts = varied_texts()[::5]
    exact = model.predict(list(zip(texts, texts[::-1])))
    for folder in (source, tmp_path / "saved"):
        infer = serve(start_server, folder, "--precision", "float32")
        np.testing.assert_allclose(infer(input=texts, pair=texts[::-1]), exact, atol=1e-4)


def test_saved_static_tables(start_server, tmp_path, rng):
    def tokenizer():
        return Tokenizer.from_file(str(published_folder() / "tokenizer.json"))

    texts, words = varied_texts(), tokenizer().get_vocab_size()
    table = rng.standard_normal((words, 16), np.float32)
    extras = {"weights": rng.random(words), "token_mapping": rng.integers(0, 50, words)}
    for name, model in {
        "plain": StaticModel(table, tokenizer(), normalize=True),
        "clustered": StaticModel(table[:50], tokenizer(), **extras),
        "static": SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer(), table)]),
    }.items():
        model.save_pretrained(str(tmp_path / name))
        infer = serve(start_server, tmp_path / name, "--precision", "float32")
        np.testing.assert_allclose(infer(input=texts), model.encode(texts), atol=1e-4, err_msg=name)
