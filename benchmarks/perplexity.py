"""The perplexity of a language model after `nnferry quantize --bits 4`, beside ONNX Runtime's MatMulNBitsQuantizer.

    python benchmarks/perplexity.py MODEL.onnx tokenizer.json TEXT [--block 32] [--tokens 4096]

MODEL takes input_ids, attention_mask, position_ids and a cache, as Optimum names them. The text is read in windows of
512 tokens. Every file runs in ONNX Runtime, with float inputs to its products. Needs `tokenizers<1` and `onnx-ir`.
"""

import argparse
import gzip
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tokenizers import Tokenizer

import nnferry

WINDOW = 512


def perplexity(path: Path, tokens: np.ndarray) -> float:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(path, settings)
    fixed = {"attention_mask": np.ones((1, WINDOW), np.int64), "position_ids": np.arange(WINDOW)[None]}
    for port in session.get_inputs():
        if port.name.startswith("past_key_values"):
            fixed[port.name] = np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
    losses = []
    for window in tokens.reshape(-1, WINDOW):
        logits = session.run(["logits"], fixed | {"input_ids": window[None]})[0][0, :-1]
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(WINDOW - 1), window[1:]])
    return float(np.exp(np.mean(losses)))


def by_onnx_runtime(source: Path, path: Path, block: int, is_symmetric: bool) -> None:
    quantizer = MatMulNBitsQuantizer(str(source), block_size=block, is_symmetric=is_symmetric)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def read_tokens(tokenizer: Path, text: Path, count: int) -> np.ndarray:
    """From the middle of the text, which spares its title page. It may be compressed with gzip."""
    data = text.read_bytes()
    words = (gzip.decompress(data) if text.suffix in (".gz", ".dz") else data).decode(errors="replace").split()
    ids = Tokenizer.from_file(str(tokenizer)).encode(" ".join(words[len(words) // 2 :])).ids
    return np.array(ids[: min(count, len(ids)) // WINDOW * WINDOW], np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "tokenizer", "text"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--block", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=4096)
    args = parser.parse_args()
    logging.disable(logging.INFO)
    tokens = read_tokens(args.tokenizer, args.text, args.tokens)

    def report(name: str, path: Path) -> None:
        print(f"{name:26} {path.stat().st_size / 1e6:6.1f} MB  perplexity {perplexity(path, tokens):.2f}", flush=True)

    report("float", args.model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for name, is_symmetric in (("ONNX Runtime, symmetric", True), ("ONNX Runtime, zero points", False)):
            by_onnx_runtime(args.model, path, args.block, is_symmetric)
            report(name, path)
        nnferry.quantize(args.model, path, weights_only=True, bits=4, block=args.block, verify=False)
        report("nnferry", path)


if __name__ == "__main__":
    main()
