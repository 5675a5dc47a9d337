"""A scenario is one model of one size, and a group of requests that arrive for it together."""

import itertools
import re
from dataclasses import dataclass

import numpy as np

from client import safetensors_body
from daemon import ROOT
from differential import models
from differential.encodings import (
    ENCODINGS,
    FLOAT_TYPES,
    INTEGER_TYPES,
    TRANSPORTS,
    Message,
    Request,
    flat_tensors,
)
from reference import Quantized
from samples import OUTPUTS, codes, floats, quantized

ELEMENT_TYPES = (*FLOAT_TYPES, *INTEGER_TYPES, "int8/tensor", "uint8/tensor", "int8/row")
GROUP = 6  # requests in a scenario
MOST_TEXT_VALUES = 70_000
MOST_TOKENS = 130  # of one request to an encoder, which NumPy is slow to attend to
MOST_FLOAT32_WORK = 4_000_000  # multiply-adds of one request, which NumPy is slow to fuse

# Where rotated and float32 change their path. Not all of these have a name in the C source.
PRECISION_THRESHOLDS = {
    "depth": (2, 16, 128, 256, 4096, 4224, 32768),
    "rows": (6, 24, 144),
    "outputs": (16, 64),
}


def thresholds(largest) -> list[int]:
    """Every number that the C source gives a name, since any of them may choose a path."""
    found = set()
    for folder in ("kernels", "proto", "server"):
        for path in (ROOT / folder).rglob("*.[ch]"):
            named = re.findall(r"\b[A-Z][A-Z0-9_]+ = (\d+)(?: << (\d+))?\s*[,}]", path.read_text())
            found |= {int(number) << int(shift or 0) for number, shift in named}
    return sorted(number for number in found if 2 <= number <= largest)


def _factor(rng, total):
    """A power of two, so that most thresholds can be hit exactly."""
    return 1 << int(rng.integers(0, min(10, total.bit_length())))


def _dimension(name):
    return lambda rng, size, side, itemsize: {name: size + side}


def _product(first, second, in_bytes_of=None):
    def sizes(rng, size, side, itemsize):
        count = size // {None: 1, "input": itemsize, "output": 4}[in_bytes_of] or 1
        factor = max(_factor(rng, count), 1 << max(0, count.bit_length() - 13))
        return {first: count // factor + side, second: factor}

    return sizes


def _work(rng, size, side, itemsize):
    k = _factor(rng, size)
    return _product("rows", "n")(rng, size // k, side, itemsize) | {"k": k}


# What a threshold may count: the largest that it is tried for, and how to get near it.
MEASURES = {
    "rows": (5000, _dimension("rows")),
    "depth": (70_000, _dimension("k")),
    "outputs": (300_000, _dimension("n")),
    "input values": (1 << 20, _product("rows", "k")),
    "input bytes": (4 << 20, _product("rows", "k", "input")),
    "output values": (1 << 20, _product("rows", "n")),
    "output bytes": (4 << 20, _product("rows", "n", "output")),
    "weight bytes": (4 << 20, _product("n", "k")),
    "multiply-adds": (64 << 20, _work),
}


@dataclass
class Case:
    title: str
    request: Request
    message: Message
    expected: models.Expected


@dataclass
class Scenario:
    title: str
    name: str
    model: models.Model
    cases: list

    def upload(self) -> bytes:
        model = self.model
        return safetensors_body(flat_tensors(model.tensors), steps=model.steps, **model.settings)


def _tensor(rng, element_type, shape, has_nan):
    """What is sent, and what q8d makes of it."""
    dtype, _, parameters = element_type.partition("/")
    if parameters:
        tensor = quantized(rng, dtype, *shape, axis=0 if parameters == "row" else None)
        return tensor, tensor
    if dtype in FLOAT_TYPES:
        values = floats(rng, *shape) * rng.uniform(0.5, 4)
        if has_nan:
            values[-1, 0] = np.nan
        if dtype == "bfloat16":
            values = (np.float32(values).view(np.uint32) & 0xFFFF0000).view(np.float32)
        else:
            values = values.astype(dtype)
        return values, np.float32(values)
    if np.dtype(dtype).itemsize == 1:
        values = codes(rng, dtype, *shape)
        return values, values
    values = rng.integers(0 if dtype[0] == "u" else -300, 300, shape).astype(dtype)
    return values, np.int32(values)


def _shortlist(rng, n):
    count = int(rng.choice([2, 3, 70, n])) if n < 20_000 else 5000
    return rng.integers(0, n, max(count, 2)).astype(rng.choice(["int32", "int64"]))


def _options(rng, kind, n):
    options = dict(OUTPUTS.get(kind, {}))
    if "indices" in kind:
        options["indices"] = _shortlist(rng, n)
    if "top_k" in kind:
        options["top_k"] = int(rng.choice([1, 3, 40, 200]))
    return options


def _request(rng, scenario, rows, element_type, options):
    model = scenario.model
    has_nan = model.takes_nan and "out_type" not in options and rng.random() < 0.1
    sent, seen = {}, {}
    if model.vocabulary:
        rows = min(rows, MOST_TOKENS)
        cuts = np.sort(rng.integers(0, rows + 1, rng.integers(0, 4)))
        sent["offsets"] = seen["offsets"] = np.int32([0, *cuts, rows])
        sent["ids"] = seen["ids"] = rng.integers(0, model.vocabulary, rows)
    for name, shape in model.row_shapes.items():
        sent[name], seen[name] = _tensor(rng, element_type, (rows, *shape), has_nan)
    if model.index_limit:
        sent["indices"] = seen["indices"] = _shortlist(rng, model.index_limit)
    expected = models.expected(model, seen, options)
    sizes = [np.size(t.data if isinstance(t, Quantized) else t) for t in seen.values()]
    is_small = max(*sizes, expected.outputs["output"].size) <= MOST_TEXT_VALUES
    request = Request(
        scenario.name, model, flat_tensors(sent), options, element_type == "bfloat16", is_small
    )
    return request, expected


def _ask_for_a_reply(rng, request, message, expected):
    """Leaves the format to the server if one tensor is all that there is."""
    if message.path.startswith("/v2"):
        return
    formats = ["safetensors"]
    if len(expected.outputs) == 1 and not expected.top_k:
        formats += ["npy"] + [None] * request.allows_text
    if request.allows_text or expected.top_k or rng.random() < 0.1:
        formats += ["json"]
    chosen = formats[rng.integers(len(formats))]
    if chosen:
        message.query["format"] = chosen


class _Deck:
    """Deals every item once before any comes again."""

    def __init__(self, rng, items):
        self.cards = (items[i] for _ in itertools.count() for i in rng.permutation(len(items)))

    def deal(self, suits=lambda item: True):
        return next(filter(suits, self.cards))


class Generator:
    def __init__(self, seed, precisions=models.PRECISIONS):
        self.seed, self.count = seed, 0
        self.rng = rng = np.random.default_rng(seed)
        self.kinds = _Deck(rng, models.KINDS)
        self.element_types = _Deck(rng, ELEMENT_TYPES)
        self.encodings = _Deck(rng, list(ENCODINGS))
        self.transports = _Deck(rng, [*TRANSPORTS, "plain", "plain", "plain"])
        self.measures = _Deck(rng, list(MEASURES))
        self.precisions = _Deck(rng, precisions)

    def _case(self, scenario, rows, element_type, option_kind, options):
        request, expected = _request(self.rng, scenario, rows, element_type, options)
        message = None
        while not message:
            encoding = self.encodings.deal()
            message = ENCODINGS[encoding](request)
        transport = self.transports.deal()
        TRANSPORTS[transport](message)
        _ask_for_a_reply(self.rng, request, message, expected)
        reply = message.query.get("format", "its own format")
        title = f"{rows} rows of {element_type}, {option_kind}, {transport} {encoding} to {reply}"
        return Case(f"{scenario.title}: {title}", request, message, expected)

    def scenario(self, measure, threshold, side, precision=None) -> Scenario:
        """With a `precision`, of a kind of model that can have it."""
        rng = self.rng
        kind = self.kinds.deal(lambda kind: not precision or kind(rng, 1, 1).float_layers())
        allowed = kind(rng, 1, 1).element_types or ELEMENT_TYPES
        element_type = self.element_types.deal(allowed.__contains__)
        itemsize = np.dtype(element_type.partition("/")[0].removeprefix("b")).itemsize
        sizes = {
            name: int(rng.integers(1, top)) for name, top in (("rows", 6), ("n", 40), ("k", 70))
        }
        sizes |= MEASURES[measure][1](rng, threshold, side, itemsize)
        rows, n, k = (max(sizes[name], 1) for name in ("rows", "n", "k"))

        model = kind(rng, n, k)
        if not precision and model.float_layers():
            is_small = rows * n * k <= MOST_FLOAT32_WORK and k <= 5000
            precision = self.precisions.deal(lambda name: is_small or name != "float32")
        if precision not in (None, "int8"):
            model.set_precision(rng, precision)

        self.count += 1
        title = f"seed {self.seed}, {measure} {threshold}{side:+}, {kind.__name__} [{n}, {k}]"
        scenario = Scenario(
            f"{title}, {precision or 'int8'}", f"m{self.seed}-{self.count}", model, []
        )
        self.add_group(scenario, element_type, rows, n, k)
        return scenario

    def add_group(self, scenario, element_type, rows, n, k):
        """Adds requests that could be merged. Half have `rows` rows; the rest add up to it."""
        rng = self.rng
        option_kind = rng.choice(["no options", "no options", *scenario.model.options])
        if option_kind == "int32" and element_type in INTEGER_TYPES[2:]:
            option_kind = "no options"
        options = _options(rng, option_kind, n)
        is_huge = max(rows * k, rows * n) > 300_000 or rows * n * k > 20e6
        is_huge |= k > 4000 and any(s.get("precision") == "float32" for s in scenario.model.steps)
        for i in range(2 if is_huge else GROUP):
            own_rows = rows if i % 2 == 0 else max(1, rows // 3 + int(rng.integers(-1, 2)))
            scenario.cases.append(
                self._case(scenario, own_rows, element_type, option_kind, options)
            )

    def sweep(self, largest, every_measure):
        """Scenarios just below, at and just above each threshold."""
        for threshold in thresholds(largest):
            fitting = [name for name, (limit, _) in MEASURES.items() if threshold <= limit]
            chosen = fitting if every_measure else [self.measures.deal(fitting.__contains__)]
            for measure, side in itertools.product(chosen, (-1, 0, 1)):
                yield self.scenario(measure, threshold, side)

    def precision_sweep(self, every_side):
        """Scenarios of rotated and of float32, next to each of their own thresholds."""
        sides = _Deck(self.rng, (-1, 0, 1))
        for measure, sizes in PRECISION_THRESHOLDS.items():
            for threshold, precision in itertools.product(sizes, models.PRECISIONS[1:]):
                for side in (-1, 0, 1) if every_side else [sides.deal()]:
                    yield self.scenario(measure, threshold, side, precision)
