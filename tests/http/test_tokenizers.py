"""Published tokenizers in tiny models, against Hugging Face's `tokenizers`."""

# ruff: noqa: RUF001

import itertools
import random
import re
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from tokenizers import (
    AddedToken,
    BertWordPieceTokenizer,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
)

from checkpoints import write
from daemon import ROOT, Server
from minilm import model_file
from text_folders import TextFolder

PUBLISHED = {
    "uncased": "sentence-transformers/all-MiniLM-L6-v2",
    "cased": "google-bert/bert-base-cased",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "xlm-r": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "roberta": "FacebookAI/roberta-base",
    "vocab": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
SENTENCES = [
    "",
    "I'M sure they'll say it's $4.50 (or €4,20), isn't it?  See https://example.org/a_b?c=1.",
    "def área(r):\r\n\treturn 3.14 * r**2   # [MASK] <mask> </s> [SEP]\n\n",
    "L'été dernier, où êtes-vous allés ? Größere Straßen führen über die Brücke.",
    "İstanbul'da ılık bir akşam. Zażółć to słowo, a příliš také. Hokkaidō er köld eyja.",
    "Hôm nay tôi đi chợ mua rau và cá ở Việt Nam.",
    "Ο ΔΡΟΜΟΣ προς τη θάλασσα είναι στενός. Вчера шёл дождь, и її не було вдома.",
    "Այսօր եղանակը լավ է։ დღეს კარგი ამინდია. ዛሬ አየሩ ጥሩ ነው።",
    "ذَهَبَ الوَلَدُ إلى المدرسة، ﻻ إلى السوق ﷺ. من کتاب می‌خوانم ۱۲۳. שָׁלוֹם, מה שלומך?",
    "मैं रोज़ क़लम से चिट्ठी लिखता हूँ। আমি বই পড়ি। நான் தண்ணீர் குடிக்கிறேன். ఇది నా ఇల్లు. ശ്രീ ලංකා",
    "วันนี้อากาศดีมากฉันจะไปทำงานที่ตลาดน้ำ ສະບາຍດີ សួស្តី မင်္ဂလာပါ བཀྲ་ཤིས།",
    "今天下午我们去图书馆看书，然后一起吃晚饭。𠮷野家　ＡＢＣ１２３",
    "がっこうでパンを食べました。ｶﾞｯｺｳ ㈱ ①② 오늘은 날씨가 맑습니다.",
    "👩‍👩‍👧 🇯🇵🇧🇷 👍🏽 ❤️ 1️⃣ ™ ½ ﬁn x² 𝐛𝐨𝐥𝐝 soft\u00adhyphen no\u00a0break \ufeff\0end",
    "Pneumono" * 13 + " " + "a" * 100 + " " + "b" * 101 + " " + "0" * 700,
]
REAL_TEXTS = [
    *SENTENCES,
    *(unicodedata.normalize("NFD", sentence) for sentence in SENTENCES),
    *(sentence.upper() for sentence in SENTENCES),
    " ".join(SENTENCES),
]


def is_settled(character):
    """True if it had its category in Unicode 3.2 already, so that all libraries agree on it."""
    category = unicodedata.ucd_3_2_0.category(character)
    return category not in ("Cn", "Cs") and category == unicodedata.category(character)


def settled(first, last):
    return [c for c in map(chr, range(first, last + 1)) if is_settled(c)]


POOLS = [
    *[list("abcdefghijklmnopqrstuvwxyzAEIOU"), [" "]] * 3,
    *(settled(0, 0x7F), settled(0x80, 0x24F), settled(0x300, 0x36F), settled(0x370, 0x10FF)),
    *(settled(0x1100, 0x11FF), settled(0x1E00, 0x33FF), settled(0x4E00, 0x4EFF)),
    *(settled(0xAC00, 0xACFF), settled(0xF900, 0xFFFF), settled(0x1D100, 0x1D7FF)),
    list(" \t\r\n\x85\xa0\u2003\u3000\u200b\u200d\ufeff\u2581"),
    list("😀👩❤™©\u200d\ufe0f🇩🇪"),
    ["[SEP]", "[MASK]", "[UNK]", "<mask>", "<s>", "<unk>", "<UNK>", "'s", "'ll", "'", "##", "The"],
]


def random_texts(seed, count, most_runs):
    rng = random.Random(seed)

    def run():
        return "".join(rng.choices(rng.choice(POOLS), k=rng.choice([1, 1, 1, 2, 3, 6])))

    return ["".join(run() for _ in range(rng.randint(1, most_runs))) for _ in range(count)]


def tiny_model(path, tokenizer, **options):
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return TextFolder(path, tokenizer=tokenizer, width=8, heads=1, layers=1, **options)


def published_model(path, name):
    """A classifier with the published files as they are."""
    if name == "vocab":
        files = ["vocab.txt", "tokenizer_config.json"]
        built = BertWordPieceTokenizer(model_file(files[0], PUBLISHED[name]))
        tokenizer = Tokenizer.from_str(built.to_str())
    else:
        files = ["tokenizer.json"]
        tokenizer = Tokenizer.from_file(model_file(files[0], PUBLISHED[name]))
    folder = tiny_model(path, tokenizer, labels=tuple("abcd"))
    (path / "tokenizer.json").unlink()
    for file in files:
        write(path / file, Path(model_file(file, PUBLISHED[name])).read_bytes())
    return folder


@pytest.fixture(scope="module", params=PUBLISHED)
def served(request, tmp_path_factory):
    folder = published_model(tmp_path_factory.mktemp("tokenizers") / request.param, request.param)
    with Server("--models", folder.path, "--precision", "float32") as server:
        yield server.client, folder


def both_ways(client, tokenizer, texts, specials=True):
    """Each text with q8d's tokens and the reference's encoding."""
    for start in range(0, len(texts), 500):
        batch = texts[start : start + 500]
        ours = client.post("/tokenize", {"inputs": batch, "add_special_tokens": specials})
        theirs = tokenizer.encode_batch(batch, add_special_tokens=specials)
        yield from zip(batch, ours.ok().json(), theirs, strict=True)


def assert_same_tokens(client, tokenizer, texts, specials=True):
    for text, tokens, encoding in both_ways(client, tokenizer, texts, specials):
        assert [token["id"] for token in tokens] == encoding.ids, ascii(text)
        places = [0, *itertools.accumulate(len(character.encode()) for character in text)]
        spans = [
            (None, None) if sequence is None else (places[start], places[stop])
            for sequence, (start, stop) in zip(encoding.sequence_ids, encoding.offsets, strict=True)
        ]
        assert [(token["start"], token["stop"]) for token in tokens] == spans, ascii(text)


@pytest.mark.parametrize("specials", [True, False])
def test_real_text(served, specials):
    client, folder = served
    assert_same_tokens(client, folder.tokenizer, [text for text in REAL_TEXTS if text], specials)


def test_random_unicode(served):
    client, folder = served
    assert_same_tokens(
        client, folder.tokenizer, random_texts(1, 3000, 8) + random_texts(2, 20, 800)
    )


def test_pairs_and_truncation(served):
    """No route shows these tokens, but the logits depend on each id, type and position."""
    client, folder = served
    texts = REAL_TEXTS + random_texts(3, 150, 14)
    seconds = random.Random(4).sample(texts, len(texts))
    for pairs in ({}, {"pair": seconds}):
        reply = client.post(f"/v1/models/{folder.path.name}/infer", {"input": texts, **pairs})
        expected = folder.expected(texts, pairs.get("pair"))
        np.testing.assert_allclose(reply.output(), expected, rtol=1e-4, atol=1e-4)


def documented_differences(name):
    """The manual has a list for all BERT tokenizers, and one more for those that strip accents."""
    lists = re.findall(r"```text\n(.*?)```", (ROOT / "docs/tokenizers.md").read_text(), re.DOTALL)
    count = {"cased": 1, "xlm-r": 0, "roberta": 0}.get(name, 2)
    ranges = [entry.split("-") for entry in " ".join(lists[:count]).split()]
    return {chr(c) for ends in ranges for c in range(int(ends[0], 16), int(ends[-1], 16) + 1)}


def depends_on_unicode_version(character):
    """True if the system's libunistring may know it as other than Unicode 14 does."""
    if character == "\U0001171e":  # a spacing mark since Unicode 16
        return True
    if unicodedata.unidata_version != "14.0.0":
        return ord(character) < 0x40000 and not is_settled(character)
    return ord(character) < 0x40000 and unicodedata.category(character) == "Cn"


def differing(client, tokenizer, groups):
    """The groups of characters for which any id differs."""
    texts = [" ".join(f"a{character}'s" for character in group) for group in groups]
    compared = zip(groups, both_ways(client, tokenizer, texts), strict=True)
    return [group for group, (_, ours, theirs) in compared if [t["id"] for t in ours] != theirs.ids]


@pytest.mark.parametrize("served", ["uncased", "cased", "xlm-r", "roberta"], indirect=True)
def test_every_code_point(served):
    client, folder = served
    documented = documented_differences(folder.path.name)
    assert differing(client, folder.tokenizer, sorted(documented)) == sorted(documented)
    others = "".join(
        character
        for character in map(chr, itertools.chain(range(0xD800), range(0xE000, 0x110000)))
        if character not in documented
    )
    groups = [others[start : start + 64] for start in range(0, len(others), 64)]
    suspects = list("".join(differing(client, folder.tokenizer, groups)))
    found = differing(client, folder.tokenizer, suspects)
    assert [f"{ord(c):04X}" for c in found if not depends_on_unicode_version(c)] == []


PARTS = {
    "NFC": normalizers.NFC(),
    "NFD": normalizers.NFD(),
    "NFKC": normalizers.NFKC(),
    "NFKD": normalizers.NFKD(),
    "Lowercase": normalizers.Lowercase(),
    "StripAccents": normalizers.StripAccents(),
    "Strip": normalizers.Strip(),
    "Replace": normalizers.Sequence(
        [
            normalizers.Replace("'s", " is"),
            normalizers.Replace(Regex(" {2,}"), "_"),
            normalizers.Replace(Regex(r"\s+"), " "),
        ]
    ),
    "accents": normalizers.BertNormalizer(False, False, strip_accents=True, lowercase=False),
    "Whitespace": pre_tokenizers.Whitespace(),
    "WhitespaceSplit": pre_tokenizers.WhitespaceSplit(),
    "Metaspace": pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
    "never": pre_tokenizers.Metaspace(prepend_scheme="never"),
    "ByteLevel": pre_tokenizers.ByteLevel(add_prefix_space=True),
}


@pytest.mark.parametrize("name", PARTS)
def test_other_parts(start_server, tmp_path, name):
    """Each byte is a token and each word gets a space, so the tokens show all that a part did."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    splitters = [pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)]
    if isinstance(PARTS[name], normalizers.Normalizer):
        tokenizer.normalizer = PARTS[name]
    else:
        splitters.insert(0, PARTS[name])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
    tokenizer.add_tokens(
        [
            AddedToken("The", single_word=True, normalized=True),
            AddedToken("<mask>", lstrip=True, normalized=True),
            AddedToken("[SEP]", rstrip=True, normalized=False),
        ]
    )
    server = start_server("--models", tiny_model(tmp_path / "m", tokenizer).path)
    texts = REAL_TEXTS + random_texts(5, 500, 8) + random_texts(6, 3, 800)
    assert_same_tokens(server.client, tokenizer, [text for text in texts if text])
