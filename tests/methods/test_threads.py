from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import torch
from threadpoolctl import threadpool_info

from xforced.methods.neural.network_prior import shared_cores


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_calls_share_the_cores_and_restore_the_settings():
    all_inside = Barrier(3)

    def work(_):
        before = torch.get_num_threads()
        with shared_cores():
            all_inside.wait(timeout=60)
            inside = blas_threads()
            all_inside.wait(timeout=60)
        return inside, torch.get_num_threads() == before

    before = blas_threads()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [({1}, True)] * 3
    assert blas_threads() == before
