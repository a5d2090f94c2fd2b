# /// script
# requires-python = ">=3.11"
# dependencies = ["nnferry[runtimes]", "onnxscript", "torch", "transformers"]
#
# [tool.uv.sources]
# nnferry = { path = "..", editable = true }
# ///
"""Converts a small chat model from the Hugging Face hub to ONNX, TFLite and OpenVINO IR, and asks each a question.

uv run examples/chat.py "What is the capital of France?"
"""

import argparse
import sys
from itertools import islice, takewhile
from pathlib import Path

import numpy as np

import nnferry

# Otherwise OpenVINO reports its use over the network.
sys.modules["openvino_telemetry"] = None


def export(name, path):
    """Write the model with PyTorch's exporter. It takes the keys and values so far, and returns the new ones."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = DynamicCache(zip(past[0::2], past[1::2]))
            result = self.model(input_ids, attention_mask, position_ids, past_key_values=cache)
            return [result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    parts = [f"{layer}.{kind}" for layer in range(model.config.num_hidden_layers) for kind in ("key", "value")]
    tokens = [torch.ones(1, length, dtype=torch.int64) for length in (2, 6, 2)]
    torch.onnx.export(
        Step(model).eval(),
        (*tokens, [torch.zeros(cache_shape(model.config, 4)) for _ in parts]),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=({1: "new"}, {1: "total"}, {1: "new"}, [{2: "past"} for _ in parts]),
        opset_version=23,
        verbose=False,
    )


def cache_shape(config, length):
    return 1, config.num_key_value_heads, length, config.head_dim


# Each of these returns the names of the model's inputs, and a function from inputs to outputs, both by name.


def open_onnx(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    outputs = [port.name for port in session.get_outputs()]
    return [port.name for port in session.get_inputs()], lambda feed: dict(zip(outputs, session.run(None, feed)))


def open_tflite(path, threads):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path), num_threads=threads).get_signature_runner()
    return list(runner.get_input_details()), lambda feed: runner(**feed)


def open_openvino(path, threads):
    import openvino

    # By default it rounds the cache to 8 bits, and computes in bfloat16 where the processor can.
    config = {"KV_CACHE_PRECISION": "f32", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    model = openvino.Core().compile_model(path, "CPU", config)
    request = model.create_infer_request()
    names = [port.any_name for port in model.inputs]
    return names, lambda feed: {port.any_name: array for port, array in request.infer(feed).items()}


RUNTIMES = {".onnx": open_onnx, ".tflite": open_tflite, ".xml": open_openvino}


def generate(path, prompt, empty_shape, threads):
    """The likeliest next token, again and again. A stateful model has no cache among its inputs."""
    names, run = RUNTIMES[path.suffix](path, threads)
    cache = {name: np.zeros(empty_shape, np.float32) for name in names if name.startswith("past_key_values")}
    new, total = list(prompt), len(prompt)
    while True:
        feed = {
            "input_ids": np.array([new], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(new), total, dtype=np.int64)[None],
            "beam_idx": np.zeros(1, np.int32),
            **cache,
        }
        outputs = run({name: feed[name] for name in names})
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
        new, total = [int(outputs["logits"][0, -1].argmax())], total + 1
        yield new[0]


def main():
    from transformers import AutoConfig, AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the model's name on the hub")
    parser.add_argument("--source", type=Path, help="a file of that model to start from, such as a 4-bit one")
    parser.add_argument("--dynamic-kernels", action="store_true", help="for TFLite: much faster on 4-bit weights")
    parser.add_argument("--folder", type=Path, default=Path("out/chat"), help="the folder for the converted files")
    parser.add_argument("--tokens", type=int, default=32, help="the most tokens to generate")
    parser.add_argument("--threads", type=int, default=2, help="the number of threads for each runtime")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    source = args.source or args.folder / f"{Path(args.model).name}.onnx"
    if not args.source and not source.exists():
        export(args.model, source)
    tokenizer, config = AutoTokenizer.from_pretrained(args.model), AutoConfig.from_pretrained(args.model)
    messages = [{"role": "user", "content": args.question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    answers = []
    for suffix in RUNTIMES:
        path = args.folder / f"chat{suffix}"
        kernels = True if args.dynamic_kernels and suffix == ".tflite" else None
        conversion = nnferry.convert(source, path, stateful=suffix == ".xml", dynamic_kernels=kernels)
        print(f"{path}: {conversion.verification}")
        tokens = islice(generate(path, prompt, cache_shape(config, 0), args.threads), args.tokens)
        answers.append(list(takewhile(lambda token: token != tokenizer.eos_token_id, tokens)))
        print(f"  {tokenizer.decode(answers[-1])}")
    is_same = answers.count(answers[0]) == len(answers)
    print(f"all three chose the same {len(answers[0])} tokens" if is_same else "the three chose different tokens")


if __name__ == "__main__":
    main()
