"""PyTorch's side of `benchmarks.predict`. It needs only PyTorch and timm.

For each memory layout that a line of input names, it prints the seconds of one batch.
"""

import copy
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch


def main(name: str, folder: Path, threads: int) -> None:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    network = timm.create_model(name, zero_init_last=False)
    with torch.no_grad():  # Batch norm learns the scale of its inputs, or one class would take all.
        for _ in range(30):
            network(torch.randn(4, 3, 64, 64))
    safetensors.torch.save_file(network.eval().state_dict(), folder / f"{name}.safetensors")
    layouts = {key: getattr(torch, key) for key in ("channels_last", "contiguous_format")}
    networks = {key: copy.deepcopy(network).to(memory_format=each) for key, each in layouts.items()}
    print("ready", flush=True)

    for layout in map(str.strip, sys.stdin):
        inputs = torch.from_numpy(np.load(folder / "inputs.npy")).permute(0, 3, 1, 2)
        inputs = inputs.contiguous(memory_format=layouts[layout])
        with torch.inference_mode():
            began = time.perf_counter()
            logits = networks[layout](inputs)
            seconds = time.perf_counter() - began
            np.save(folder / "probabilities.npy", logits.softmax(1).numpy())
        time.sleep(0.3)  # Its threads spin for a while, and must not slow the other side.
        print(seconds, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
