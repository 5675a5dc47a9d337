"""The model-written text that the accuracy tests share."""

from pathlib import Path


def read_sentences():
    lines = Path(__file__).with_name("sentences.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]
