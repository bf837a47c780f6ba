"""Writes a BERT encoder as a GGUF file, without torch.

It runs in the `gguf` tool's environment. Usage: python bert_gguf.py REPOSITORY|SEED OUTPUT
A number makes a tiny model with random weights, which needs no download.
"""

import json
import string
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def downloaded(repository):
    config, vocabulary, weights = (
        Path(hf_hub_download(repository, name))
        for name in ("config.json", "vocab.txt", "model.safetensors")
    )
    return (
        json.loads(config.read_text()),
        vocabulary.read_text().split("\n")[:-1],
        load_file(weights),
    )


def random_model(seed):
    width, letters = 32, string.ascii_lowercase + string.digits
    vocabulary = [*SPECIAL, *letters, *(f"##{letter}" for letter in letters)]
    config = {
        "num_hidden_layers": 1,
        "max_position_embeddings": 128,
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": 1,
        "layer_norm_eps": 1e-12,
    }
    tables = {"word": len(vocabulary), "position": 128, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, width) for name, n in tables.items()}
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    for name in dense:
        shapes[f"encoder.layer.0.{name}.weight"] = width, width
        shapes[f"encoder.layer.0.{name}.bias"] = (width,)
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes[f"{name}.LayerNorm.weight"] = shapes[f"{name}.LayerNorm.bias"] = (width,)
    dice = np.random.default_rng(seed)
    return config, vocabulary, {name: dice.normal(0, 0.3, shape) for name, shape in shapes.items()}


def spelt_for_llama(token):
    """llama.cpp marks the start of a word, where BERT marks a continuation."""
    if token.startswith("[") and token.endswith("]"):
        return token
    return token[2:] if token.startswith("##") else f"\u2581{token}"


def write(config, vocabulary, weights, output):
    writer = gguf.GGUFWriter(output, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(2)
    writer.add_tokenizer_model("bert")
    writer.add_token_list([spelt_for_llama(token) for token in vocabulary])
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_token_types([kinds[token in SPECIAL] for token in vocabulary])
    adders = (writer.add_pad_token_id, writer.add_unk_token_id, writer.add_bos_token_id)
    adders += (writer.add_sep_token_id, writer.add_mask_token_id)
    for add, token in zip(adders, SPECIAL, strict=True):
        add(vocabulary.index(token))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in weights.items():
        if not name.startswith("pooler.") and not name.endswith("position_ids"):
            writer.add_tensor(names.get_name(name, (".weight", ".bias")), tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    source, output = sys.argv[1], Path(sys.argv[2])
    unfinished = output.with_suffix(".part")
    write(*(random_model(int(source)) if source.isdigit() else downloaded(source)), unfinished)
    unfinished.rename(output)
