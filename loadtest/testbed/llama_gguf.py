"""Writes a tiny Llama with random weights, which babbles numbered words and never stops.

It runs in the `gguf` tool's environment. Usage: python llama_gguf.py SEED OUTPUT
"""

import os
import sys
from pathlib import Path

import gguf
import numpy as np

WIDTH, HEADS, WORDS = 64, 4, 200


def add_vocabulary(writer):
    """Prompts are read byte by byte. Returns the number of tokens, of which the words come last."""
    kind = gguf.TokenType
    tokens = {"<unk>": kind.UNKNOWN, "<s>": kind.CONTROL, "</s>": kind.CONTROL}
    tokens |= {f"<0x{byte:02X}>": kind.BYTE for byte in range(256)}
    tokens |= {f"\u2581w{number}": kind.NORMAL for number in range(WORDS)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([0.0] * len(tokens))
    return len(tokens)


def add_weights(writer, random, tokens):
    def matrix(rows):
        return random.normal(0, 2 / WIDTH**0.5, (rows, WIDTH)).astype(np.float32)

    output = matrix(tokens)
    output[:-WORDS] = 0  # so that the likeliest token is always a word
    writer.add_tensor("token_embd.weight", matrix(tokens))
    writer.add_tensor("output.weight", output * 4)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", matrix(WIDTH))


def main(seed, output):
    unfinished = Path(f"{output}.{os.getpid()}")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_context_length(1024)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    add_weights(writer, np.random.default_rng(int(seed)), add_vocabulary(writer))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
