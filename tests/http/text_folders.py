"""Tiny random text models, in folders as Hugging Face's libraries save them."""

import math
import string
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from checkpoints import write

WORDS = [
    *("the", "a", "cat", "dog", "sat", "ran", "on", "mat", "what", "is", "query", "passage"),
    *("good", "bad", "film", "very", "quick", "brown", "fox", "hello", "world", "##ing", "##ed"),
]
CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"),  # RoBERTa pads with the id 1
    *dict.fromkeys([*WORDS, *CHARACTERS, *("##" + c for c in CHARACTERS), *".,:?!"]),
]
BERT_LAYER = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
MPNET_LAYER = (*(f"attention.attn.{part}" for part in "qkvo"), "attention.LayerNorm")
DISTILBERT_LAYER = (
    *("attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin"),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
ROBERTA_HEAD = ("classifier.dense", "classifier.out_proj")
# The names of a layer's modules and of the head's, and the rows of the table of token types.
ARCHITECTURES = {
    "bert": (BERT_LAYER, ("bert.pooler.dense", "classifier"), 2),
    "distilbert": (DISTILBERT_LAYER, ("pre_classifier", "classifier"), 0),
    "roberta": (BERT_LAYER, ROBERTA_HEAD, 1),
    "mpnet": (MPNET_LAYER + BERT_LAYER[5:], ROBERTA_HEAD, 0),
}
POOLINGS = {
    "cls": lambda rows, places: rows[0],
    "lasttoken": lambda rows, places: rows[-1],
    "max": lambda rows, places: rows.max(0),
    "mean": lambda rows, places: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows, places: rows.sum(0) / math.sqrt(len(rows)),
    "weightedmean": lambda rows, places: places @ rows / places.sum(),
}


def wordpiece_tokenizer() -> Tokenizer:
    ids = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.add_special_tokens(VOCABULARY[:5])
    return tokenizer


def random_texts(rng, count, most_words=12) -> list[str]:
    words = [*WORDS[:-2], "Hello", "running", "zq9", ",", "?", "é", "猫", "[PAD]"]
    return [" ".join(rng.choice(words, rng.integers(1, most_words + 1))) for _ in range(count)]


def write_modules(folder, *modules):
    """Each module is its type and its subfolder."""
    entries = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(modules)
    ]
    write(folder / "modules.json", entries)


@dataclass
class TextFolder:
    """Writes itself. With `labels` it has a head, which reranks if there is one label."""

    path: Path
    model_type: str = "bert"
    labels: tuple = ()
    pooling: str = "mean"
    normalize: bool = True
    dense: int = 0  # the width of a Dense module
    prompts: dict = field(default_factory=dict)
    default_prompt_name: str | None = None
    include_prompt: bool = True
    max_tokens: int = 32
    width: int = 24
    layers: int = 2
    heads: int = 3
    activation: str = "gelu"
    tokenizer: Tokenizer = field(default_factory=wordpiece_tokenizer)
    seed: int = 0

    def __post_init__(self):
        self._rng = np.random.default_rng(self.seed)
        self._prefix = f"{self.model_type}." if self.labels else ""
        self._first_position = 2 if self.model_type in ("roberta", "mpnet") else 0
        self.tensors, self._dense = {}, {}
        self._make_tensors()
        self.config = self._make_config()
        write(self.path / "model.safetensors", self.tensors)
        write(self.path / "config.json", self.config)
        write(self.path / "tokenizer.json", self.tokenizer.to_str().encode())
        write(self.path / "tokenizer_config.json", {"model_max_length": int(1e30)})
        if not self.labels:
            self._write_modules()

    def _floats(self, *shape, scale=1.0):
        return np.float32(self._rng.normal(0, scale, shape))

    def _module(self, name, outputs, inputs=0):
        """A linear layer, or without inputs a norm."""
        weight = 1 + self._floats(outputs, scale=0.1)
        if inputs:
            weight = self._floats(outputs, inputs, scale=inputs**-0.5)
        return {f"{name}.weight": weight, f"{name}.bias": self._floats(outputs, scale=0.1)}

    def _layer_names(self, number):
        stem = "transformer" if self.model_type == "distilbert" else "encoder"
        names = ARCHITECTURES[self.model_type][0]
        return [f"{self._prefix}{stem}.layer.{number}.{name}" for name in names]

    def _make_tensors(self):
        _, head, types = ARCHITECTURES[self.model_type]
        width, stem = self.width, f"{self._prefix}embeddings."
        positions = self._first_position + self.max_tokens + (0 if self.labels else 8)
        words = self.tokenizer.get_vocab_size()
        for table, rows in (("word", words), ("position", positions), ("token_type", types)):
            if rows:
                self.tensors[f"{stem}{table}_embeddings.weight"] = self._floats(rows, width)
        self.tensors[f"{stem}position_ids"] = np.arange(positions)[None]
        self.tensors |= self._module(f"{stem}LayerNorm", width)
        if self.model_type == "mpnet":
            name = f"{self._prefix}encoder.relative_attention_bias.weight"
            self.tensors[name] = self._floats(32, self.heads)
        shapes = [*[(width, width)] * 4, (width,), (3 * width, width), (width, 3 * width), (width,)]
        for number in range(self.layers):
            for name, shape in zip(self._layer_names(number), shapes, strict=True):
                self.tensors |= self._module(name, *shape)
        self.tensors |= self._module(head[0] if self.labels else "pooler.dense", width, width)
        if self.labels:
            self.tensors |= self._module(head[1], len(self.labels), width)

    def _make_config(self):
        keys = ("num_hidden_layers", "num_attention_heads", "hidden_act")
        if self.model_type == "distilbert":
            keys = ("n_layers", "n_heads", "activation")
        kind = "ForSequenceClassification" if self.labels else "Model"
        config = {"model_type": self.model_type, "architectures": [self.model_type.title() + kind]}
        config |= zip(keys, (self.layers, self.heads, self.activation), strict=True)
        return config | ({"id2label": dict(enumerate(self.labels))} if self.labels else {})

    def _write_modules(self):
        modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
        pooling = {"pooling_mode": self.pooling, "include_prompt": self.include_prompt}
        write(self.path / "1_Pooling/config.json", pooling)
        write(self.path / "sentence_bert_config.json", {"max_seq_length": self.max_tokens})
        prompts = {"prompts": self.prompts, "default_prompt_name": self.default_prompt_name}
        write(self.path / "config_sentence_transformers.json", prompts)
        if self.dense:
            modules.append(("Dense", "2_Dense"))
            self._dense = self._module("linear", self.dense, self.width)
            write(self.path / "2_Dense/model.safetensors", self._dense)
            write(self.path / "2_Dense/config.json", {"activation_function": "torch.nn.Tanh"})
        if self.normalize:
            modules.append(("Normalize", "3_Normalize"))
        write_modules(self.path, *modules)

    # The same model in float64, written from the papers and not from q8d's steps.

    def _linear(self, name, x):
        tensors = self.tensors | self._dense
        return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    def _norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def _activate(self, x):
        if self.activation == "gelu":
            return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
        if self.activation == "relu":
            return np.maximum(x, 0)
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2

    def _attention_bias(self, count):
        if self.model_type != "mpnet":
            return 0
        ahead = np.arange(count)[None] - np.arange(count)[:, None]
        far = 8 + np.floor(2 * np.log2(np.maximum(abs(ahead), 8) / 8) + 1e-9).astype(int)
        buckets = np.where(abs(ahead) < 8, abs(ahead), np.minimum(far, 15)) + 16 * (ahead > 0)
        table = self.tensors[f"{self._prefix}encoder.relative_attention_bias.weight"]
        return table[buckets].transpose(2, 0, 1)

    def _hidden_rows(self, ids, types):
        def table(name):
            return np.float64(self.tensors[f"{self._prefix}embeddings.{name}_embeddings.weight"])

        positions = np.cumsum(ids != 1) * (ids != 1) + 1
        x = (
            table("word")[ids]
            + table("position")[positions if self._first_position else range(len(ids))]
        )
        if ARCHITECTURES[self.model_type][2]:
            x += table("token_type")[types * (self.model_type == "bert")]
        x = self._norm(f"{self._prefix}embeddings.LayerNorm", x)
        for number in range(self.layers):
            *parts, out, first_norm, wide, narrow, second_norm = self._layer_names(number)
            q, k, v = (self._linear(p, x).reshape(len(x), self.heads, -1) for p in parts)
            scores = np.einsum("qhd,khd->hqk", q, k) / math.sqrt(q.shape[-1])
            shares = np.exp(scores + self._attention_bias(len(x)))
            context = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v)
            x = self._norm(first_norm, x + self._linear(out, context.reshape(x.shape)))
            inner = self._activate(self._linear(wide, x))
            x = self._norm(second_norm, x + self._linear(narrow, inner))
        return x

    def encode(self, text, pair=None):
        """The tokens of a text or a pair, cut to the limit."""
        self.tokenizer.enable_truncation(self.max_tokens)
        encoding = self.tokenizer.encode(text, pair)
        self.tokenizer.no_truncation()
        return encoding

    def _expected_row(self, text, pair, prompt):
        encoding = self.encode(prompt + text, pair)
        rows = self._hidden_rows(np.array(encoding.ids), np.array(encoding.type_ids))
        if self.labels:
            dense, output = ARCHITECTURES[self.model_type][1]
            x = self._linear(dense, rows[0])
            return self._linear(output, x.clip(0) if dense == "pre_classifier" else np.tanh(x))
        skipped = len(self.encode(prompt).ids) - 1 if prompt and not self.include_prompt else 0
        x = POOLINGS[self.pooling](rows[skipped:], np.arange(skipped, len(rows)) + 1.0)
        x = np.tanh(self._linear("linear", x)) if self.dense else x
        return x / np.linalg.norm(x) if self.normalize else x

    def expected(self, texts, pairs=None, prompt_name=None) -> np.ndarray:
        """Embeddings or logits. `--precision float32` gives them to within 1e-4."""
        prompt = self.prompts.get(prompt_name or self.default_prompt_name, "")
        seconds = pairs or [None] * len(texts)
        return np.array([self._expected_row(*p, prompt) for p in zip(texts, seconds, strict=True)])
