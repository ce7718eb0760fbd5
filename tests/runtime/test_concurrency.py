"""Threads, forks and interrupts. Each runs in a process of its own, so that a hang is a failure."""

import os
import signal
import time

import numpy as np
import pytest

from tests.runtime.support import finish, increment, run_script, start, write_script

KERNELS = """
    @lw.kernel
    def increment(x):
        x[lw.index()] += 1

    @lw.kernel
    def churn(x, rounds):
        i = lw.index()
        for _ in range(rounds):
            x[i] += 1
"""


def test_launches_faults_and_steps_from_several_threads(tmp_path, device):
    source = """
    import threading
    from concurrent.futures import ThreadPoolExecutor

    together = threading.Barrier(6)

    def work(number):
        size, faults = 20_000 + number, 0
        x = lw.zeros(size, "if"[number % 2])
        together.wait()
        for _ in range(100):
            increment.over(size)(x)
            try:
                churn.over(size + (number == 0))(x, 0 if number else 1)
            except IndexError:
                faults += 1
        with lw.record() as step:
            increment.over(size)(x)
        step.run(100)
        return faults, *np.unique(lw.to_numpy(x)).astype(int).tolist()

    with ThreadPoolExecutor(6) as pool:
        print(list(pool.map(work, range(6))))
    """
    output = run_script(write_script(tmp_path, KERNELS + source), device, LANEWORK_THREADS="3")
    assert output == str([(100, 300)] + [(0, 200)] * 5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_launches_while_the_parent_does(tmp_path):
    source = """
    import signal, threading

    x, stop = np.zeros(300_000, np.int32), threading.Event()
    increment.over(x.size)(x)
    with lw.record() as step:
        increment.over(x.size)(x)
    step.run()

    def keep_launching():
        y = np.zeros(300_000, np.int32)
        while not stop.is_set():
            increment.over(y.size)(y)

    threading.Thread(target=keep_launching).start()
    for _ in range(3):
        if not (child := os.fork()):
            signal.alarm(60)
            increment.over(x.size)(x)
            churn.over(x.size)(x, 2)
            step.run(3)
            os._exit(0 if (x == 8).all() else 1)
        print(os.waitpid(child, 0)[1], flush=True)
    stop.set()
    increment.over(x.size)(x)
    print(x.min(), x.max())
    """
    # CUDA itself does not survive a fork.
    output = run_script(write_script(tmp_path, KERNELS + source), "cpu", LANEWORK_THREADS="3")
    assert output.split() == ["0", "0", "0", "3", "3"]


def test_the_pool_runs_each_thread_once_at_any_size(tmp_path):
    source = """
    import threading

    rng = np.random.default_rng(0)
    for threads in ["1", "2", "8", "2"]:
        os.environ["LANEWORK_THREADS"] = threads
        x, expected = np.zeros((2, 200_000), np.int32)
        for size in (2 ** rng.uniform(0, 17.6, 700)).astype(int).tolist():
            increment.over(size)(x)
            churn.over(size)(x, size % 3)
            churn.blocks(size // 48, 48)(x, 1)
            expected[:size] += 1 + size % 3
            expected[: size // 48 * 48] += 1
        print((x == expected).all(), threading.active_count())
    """
    output = run_script(write_script(tmp_path, KERNELS + source), "cpu")
    assert output.splitlines() == ["True 1", "True 2", "True 8", "True 8"]


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5", "100000"])
def test_a_bad_thread_count(monkeypatch, text):
    x = np.zeros(1_000_000, np.int32)
    with monkeypatch.context() as patch:
        patch.setenv("LANEWORK_THREADS", text)
        with pytest.raises(ValueError, match="LANEWORK_THREADS"):
            increment.over(x.size, device="cpu")(x)
    increment.over(x.size, device="cpu")(x)
    assert (x == 1).all()


def test_ctrl_c_stops_a_long_run_between_two_repeats(tmp_path, device):
    source = """
    import signal
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, y = lw.zeros(50_000, np.int64), lw.zeros(1, np.int64)
    with lw.record() as step:
        increment.over(x.size)(x)
        increment.over(1)(y)
    step.run()
    try:
        print("running", flush=True)
        step.run(10**15)
    except KeyboardInterrupt:
        print(step.run(5), (lw.to_numpy(x) == lw.to_numpy(y)).all())
    """
    process = start(write_script(tmp_path, KERNELS + source), device)
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    sent = time.monotonic()
    assert finish(process) == "5 True"
    assert time.monotonic() - sent < 20
