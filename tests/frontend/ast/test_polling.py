"""A loop sees a stop request from a signal handler or another thread, and keeps the work that it has done."""

import signal
import threading
import time
import warnings

import numpy as np
import pytest

import ndflow as nf

STOP = False


class State:
    is_cancelled = False

    def __init__(self):
        self.stop, self.running, self.command, self.level, self.result = False, True, "run", 0.0, None
        self.options, self.event, self.flags, self.queue = {"stop": False}, threading.Event(), np.zeros(1), []

    def request_stop(self):
        global STOP
        STOP = State.is_cancelled = self.stop = self.options["stop"] = True
        self.running, self.command, self.level, self.result = False, "stop", 2.0, 1
        self.flags[0] = 1
        self.event.set()
        self.queue.append(1)

    def should_stop(self):
        return self.stop


def poll_attribute(x, state):
    while not state.stop:
        x[0] += 1


def poll_global(x, state):
    while True:
        x[0] += 1
        if STOP:
            break


def poll_dict_item(x, state):
    for step in range(10**13):
        x[0] += 1
        if step % 100 == 0 and state.options["stop"]:
            return


def poll_method(x, state):
    while x[0] < 1e13 and not state.should_stop():
        x[0] += 1


def poll_class_attribute(x, state):
    while not State.is_cancelled:
        x[0] += 1


def poll_event(x, state):
    while not state.event.is_set():
        x[0] += 1


def poll_string(x, state):
    while state.command != "stop":
        x[0] += 1


def poll_float(x, state):
    while state.level < 1:
        x[0] += 1


def poll_optional(x, state):
    while state.result is None:
        x[0] += 1


def poll_array(x, state):
    while state.flags[0] == 0:
        x[0] += 1


def poll_list(x, state):
    while not state.queue:
        x[0] += 1


def poll_through_local(x, state):
    while True:
        x[0] += 1
        is_done = state.stop
        if is_done:
            break


def poll_own_flag(x, state):
    state.running = True
    for _ in range(10**13):
        if not state.running:
            break
        x[0] += 1


RELOADING = [poll_attribute, poll_global, poll_dict_item, poll_method, poll_class_attribute]
UNCOMPILED = [
    *(poll_event, poll_string, poll_float, poll_optional, poll_array, poll_list),
    *(poll_through_local, poll_own_flag),
]


@pytest.fixture
def make_state(monkeypatch):
    def make():
        monkeypatch.setitem(globals(), "STOP", False)
        monkeypatch.setattr(State, "is_cancelled", False)
        return State()

    return make


def stop_after_progress(x, request_stop, is_finished):
    """A compiled loop may keep `x[0]` in a register, so the wait for progress has a timeout."""
    deadline = time.monotonic() + 3
    while x[0] == 0 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.1)
    request_stop()
    if not is_finished.wait(10):
        signal.raise_signal(signal.SIGINT)


def run_until_stopped(compiled, state, request_stop):
    x, is_finished = np.zeros(1), threading.Event()
    thread = threading.Thread(target=stop_after_progress, args=(x, request_stop, is_finished))
    thread.start()
    try:
        with warnings.catch_warnings(action="ignore", category=nf.CompileWarning):
            compiled(x, state)
    except KeyboardInterrupt:
        pytest.fail("the loop ignored the stop request")
    finally:
        is_finished.set()
        thread.join()
    assert x[0] > 0


@pytest.mark.parametrize("function", RELOADING + UNCOMPILED, ids=lambda function: function.__name__)
def test_loop_sees_a_change_by_another_thread(function, make_state):
    compiled = nf.jit(function, strict=function in RELOADING)
    for _ in range(2):
        state = make_state()
        run_until_stopped(compiled, state, state.request_stop)


def test_loop_sees_a_cell_that_a_signal_handler_sets():
    is_stopped = False

    def handle_signal(*_):
        nonlocal is_stopped
        is_stopped = True

    def poll_cell(x, state):
        while not is_stopped:
            x[0] += 1

    previous = signal.signal(signal.SIGTERM, handle_signal)
    try:
        run_until_stopped(nf.jit(poll_cell, strict=True), None, lambda: signal.raise_signal(signal.SIGTERM))
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_loop_that_sets_its_own_flag_compiles():
    def halve(x, state):
        state.stop = False
        while not state.stop:
            x[0] /= 2
            if x[0] < 1:
                state.stop = True

    compiled = nf.jit(halve, strict=True)
    for start in (9.0, 100.0):
        x, state = np.array([start]), State()
        compiled(x, state)
        assert 0.5 <= x[0] < 1 and state.stop is True
