"""Time `decompose` on a GPU against the same machine's CPU, and measure how far their results differ.

python -m benchmarks.gpu
"""

import time

import torch

import xforced

MEMBERS = 50


def main() -> None:
    members = xforced.tutorial.ensemble(members=MEMBERS).tas
    print(torch.cuda.get_device_name(), f"against {torch.get_num_threads()} CPU threads")
    for ensemble in (members, members.forced.regrid()):
        results, seconds = {}, {}
        for device in ("cpu", "cuda"):
            ensemble.isel(member=[0, 1]).forced.decompose(device=device)  # loads the model
            started = time.perf_counter()
            results[device] = ensemble.forced.decompose(device=device)
            seconds[device] = round(time.perf_counter() - started, 2)
        difference = float(abs(results["cuda"] - results["cpu"]).to_array().max())
        print(dict(ensemble.sizes), "seconds:", seconds, f"largest difference: {difference:.1e} K")


if __name__ == "__main__":
    main()
