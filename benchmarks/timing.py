"""Times contenders in turns, so that the machine's changing load falls on all of them alike."""

import statistics
import threading
import time
from pathlib import Path


def _others_run():
    """Whether another thread of this process is on a core. Without Linux's list of them, assume so."""
    tasks, own = Path("/proc/self/task"), str(threading.get_native_id())
    try:
        states = [(each / "stat").read_text() for each in tasks.iterdir() if each.name != own]
    except OSError:
        return True
    return any(state.rpartition(")")[2].split()[0] == "R" for state in states)


def settle(limit=0.3):
    """Wait for thread pools, which spin after their last job and would slow the next contender."""
    deadline = time.perf_counter() + limit
    while time.perf_counter() < deadline and _others_run():
        time.sleep(0.003)


def one_turn(call, prepare, turn, settling):
    """Seconds for one call: the median over a turn, after a short call has woken caches and threads."""

    def timed(repeats):
        arguments = prepare()
        start = time.perf_counter()
        for _ in range(repeats):
            call(*arguments)
        return (time.perf_counter() - start) / repeats

    settle(settling)
    if (waking := timed(1)) > max(turn, 0.05):
        return waking
    once = timed(1)
    repeats = max(1, int(1e-3 / once)) if prepare is tuple else 1
    samples = [timed(repeats) for _ in range(min(200, int(turn / (once * repeats))))]
    return statistics.median(samples or [once])


def in_turns(contenders, rounds=5, turn=0.12, settling=0.3):
    """Each contender's median seconds. One is a callable, or that and an untimed maker of its arguments."""
    pairs = {name: each if isinstance(each, tuple) else (each, tuple) for name, each in contenders.items()}
    turns = {name: [] for name in pairs}
    for _ in range(rounds):
        for name, pair in pairs.items():
            turns[name].append(one_turn(*pair, turn, settling))
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


def seconds_for(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start
