"""Writes a BERT sentence encoder as llama.cpp reads it, with its matrices in Q8_0."""

import json
from pathlib import Path

import gguf
from safetensors.numpy import load_file

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    """llama.cpp marks the pieces that start a word, where BERT marks the others."""
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    pieces = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(
        [p if p in SPECIAL_TOKENS else p[2:] if p[:2] == "##" else f"\u2581{p}" for p in pieces]
    )
    writer.add_token_types(
        [gguf.TokenType.CONTROL if p in SPECIAL_TOKENS else gguf.TokenType.NORMAL for p in pieces]
    )
    writer.add_token_type_count(2)


def write_gguf(folder: Path, file: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(file, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    _add_tokenizer(writer, folder)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    q8_0 = gguf.GGMLQuantizationType.Q8_0
    for name, tensor in load_file(folder / "model.safetensors").items():
        if name.startswith("pooler.") or name.endswith("position_ids"):
            continue
        own_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        assert own_name, name
        if tensor.ndim == 2 and ("encoder" in name or "word" in name):
            writer.add_tensor(own_name, gguf.quantize(tensor, q8_0), raw_dtype=q8_0)
        else:
            writer.add_tensor(own_name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
