"""The supervisor's program: start the command, copy its output, enforce its limits, end what is left."""

from __future__ import annotations

import ctypes
import fcntl
import marshal
import os
import select
import sys
import time

from pytest_fluxperf.launch import supervisor
from pytest_fluxperf.launch.supervisor.output import Log, has_traceback, tidy

# Importing typing, json, contextlib and signal would more than double the time that each run takes to start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any

    from pytest_fluxperf.launch.supervisor.finding.finder import Finder
else:
    import _signal as signal

_PR_SET_CHILD_SUBREAPER = 36
_INPUT = 0
# A process that outlives the command, such as `tee`, gets this long to end by itself.
_SETTLE_SECONDS = 0.5
# Slow output is left in the pipe for this long, since waking up for each line costs more than copying it.
_GATHER_SECONDS = 0.1
_PIECE = 1 << 16
# A command that is over in this time is spared the search for its output files, unless its text names some.
_FIRST_SCAN = 0.005
# A longer run may have to be stopped. The code for that is imported beforehand, so that the devices do not wait for it.
_SHORT_RUN = 1.0


def main() -> None:
    line = b""
    while b"\n" not in line:
        if not (data := os.read(_INPUT, 1 << 20)):
            return
        line += data
    first, _, early = line.partition(b"\n")
    orders = marshal.loads(bytes.fromhex(first.decode()))
    sys.path += orders["sys_path"]
    for lock in orders.get("locks", ()):
        os.set_inheritable(lock, False)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    running = _Supervisor(orders, early.decode().strip() or None)
    answer = running.run()
    if not answer["survivors"]:
        for lock in orders.get("locks", ()):
            os.close(lock)
    try:
        os.write(1, marshal.dumps(answer).hex().encode() + b"\n")
    except BrokenPipeError:
        pass
    # The lease stays held for as long as any process of the run lives.
    while answer["survivors"]:
        answer["survivors"] = running.kill(60)
    os._exit(0)


class _Supervisor:
    def __init__(self, orders: dict[str, Any], reason: str | None) -> None:
        self._orders = orders
        self._folder = os.path.dirname(orders["log"])
        self._reason = reason
        self._detail = ""
        self._grace = supervisor.GRACE
        self._log: Log | None = None
        self._child = 0
        self._exit_code: int | None = None
        self._childless = False
        self._reaped: dict[int, int] = {}
        self._sizes = dict.fromkeys(orders["watched"], 0)
        self._last_activity = time.monotonic()
        self._output, self._output_end = os.pipe()
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._events = select.poll()
        for descriptor in (_INPUT, self._output, self._signals):
            self._events.register(descriptor, select.POLLIN)
        self._urgent = select.poll()
        for descriptor in (_INPUT, self._signals):
            self._urgent.register(descriptor, select.POLLIN)
        self._last_full_read = -1.0
        self._last_read = b""
        self._finder: Finder | None = None
        self._others = os.listdir("/proc") if orders["outputs"] else []
        self._own_pipe = os.readlink(f"/proc/self/fd/{self._output}") if orders["outputs"] else ""
        self._next_scan = float("inf")
        # A large pipe holds a burst of output while the supervisor sleeps, so that the run does not have to wait.
        try:
            fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, 1 << 20)
        except OSError:
            pass
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: self._end("lost", f"its supervisor got signal {number}"))

    def run(self) -> dict[str, Any]:
        search = self._orders["outputs"]
        if search and any(search[key] for key in ("named", "expected", "remembered", "is_unclear")):
            self._find(lambda finder: None)
        started, start = time.time(), time.monotonic()
        self._start()
        self._next_scan = time.monotonic() + _FIRST_SCAN if search else self._next_scan
        self._watch(start, lambda: self._exit_code is None)
        may_have_left_a_trainer = search and self._exit_code == 0 and not (self._reason or self._childless)
        seconds = (self._wait_for_the_trainer(start) if may_have_left_a_trainer else time.monotonic()) - start
        if self._finder:
            self._find(lambda finder: finder.scan() if self._childless else finder.note_stop())
        self._end("exit")
        if self._reason in ("timeout", "stall"):
            self._save_stacks()
        elif self._reason == "exit":
            self._wait_for_children(start + seconds + _SETTLE_SECONDS - time.monotonic())
        leftovers, survivors = self._terminate()
        self._finish_output()
        return {
            "ended_by": self._reason,
            "exit_code": self._exit_code,
            "started": started,
            "seconds": seconds,
            "detail": self._detail,
            "leftovers": leftovers if self._reason == "exit" else 0,
            "survivors": survivors,
        }

    def kill(self, seconds: float) -> list[int]:
        """Send KILL repeatedly, since a process may fork meanwhile. Return the ids that remain after `seconds`."""
        from pytest_fluxperf.launch.supervisor import tree

        deadline = time.monotonic() + seconds
        while not self._childless:
            processes = tree.descendants()
            if time.monotonic() > deadline:
                return [process.pid for process in processes]
            tree.send(processes, signal.SIGKILL)
            self._wait_for_children(0.1)
        return []

    def _watch(self, start: float, goes_on: Callable[[], bool]) -> None:
        """Copy the output and enforce the limits, for as long as the run goes on."""
        while goes_on() and not self._reason:
            self._handle_events(self._until_the_scan(0.2))
            if goes_on() and time.monotonic() >= self._next_scan:
                self._find(lambda finder: finder.scan())
            if goes_on():
                self._check_limits(start)
            if time.monotonic() > start + _SHORT_RUN:
                import pytest_fluxperf.launch.supervisor.tree  # noqa: F401
            if goes_on() and not self._reason and time.monotonic() > self._last_full_read + 1:
                self._urgent.poll(self._until_the_scan(_GATHER_SECONDS) * 1000)

    def _wait_for_the_trainer(self, start: float) -> float:
        """Wait for the programs that the command has left behind, and return when the training ended.

        If none of them is a trainer at work, pytest says so with the reason `exit`.
        """
        returned = time.monotonic()
        finder = self._find(lambda finder: finder.note_return())
        self._watch(start, lambda: finder.has_writers and not self._childless)
        return max(returned, finder.last_program_end) if self._reason == "exit" else time.monotonic()

    def _until_the_scan(self, most: float) -> float:
        return max(min(self._next_scan - time.monotonic(), most), 0)

    def _find(self, action: Callable[[Finder], None]) -> Finder:
        """Let the finder of output files do something. It is imported only when it is first needed."""
        from pytest_fluxperf.launch.supervisor.finding.finder import Finder

        self._finder = finder = self._finder or Finder(self._orders, self._others, self._own_pipe, self._reaped)
        try:
            action(finder)
        except OSError as error:
            self._cannot_write(error)
        self._next_scan = finder.next_scan
        self._last_activity = max(self._last_activity, finder.last_growth)
        return finder

    def _start(self) -> None:
        orders = self._orders
        environment = {**os.environ, **orders["variables"]}
        environment = {name: value for name, value in environment.items() if value is not None}
        os.environ["PATH"] = environment.get("PATH", os.defpath)
        own_cores = os.sched_getaffinity(0)
        doing = f"write {orders['log']}"
        try:
            self._log = Log(orders["log"], orders["secrets"])
            if orders["scratch"]:
                doing = f"make {orders['scratch']}"
                os.mkdir(orders["scratch"], 0o700)
            doing = f"enter the folder {orders['cwd']}; correct the case's 'cwd'"
            os.chdir(orders["cwd"])
            doing = f"start '{orders['argv'][0]}'; correct the case's 'command' or 'python'"
            os.sched_setaffinity(0, orders["cores"] or own_cores)
            self._child = os.posix_spawnp(
                orders["argv"][0],
                orders["argv"],
                environment,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, self._output_end, 1),
                    (os.POSIX_SPAWN_DUP2, self._output_end, 2),
                ],
                # In a session of its own, a script's `kill 0` does not reach the supervisor.
                setsid=True,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT),
            )
        except (OSError, ValueError) as error:
            what, _, fix = doing.partition("; ")
            cause = getattr(error, "strerror", None) or error
            self._end("error", f"cannot {what}: {cause}; {fix or 'check the free space and the permissions'}")
        finally:
            os.close(self._output_end)
            # The supervisor moves to other cores if there are any, so that it does not slow the run.
            os.sched_setaffinity(0, own_cores - set(orders["cores"]) or own_cores)
            # Under this policy, waking up does not take the core from a process that is running on it.
            try:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            except OSError:
                pass
        self._reap()

    def _end(self, reason: str, detail: str = "") -> None:
        if not self._reason:
            self._reason, self._detail = reason, detail

    def _handle_events(self, seconds: float) -> None:
        for descriptor, _ in self._events.poll(seconds * 1000):
            data = os.read(descriptor, _PIECE)
            if not data:
                self._events.unregister(descriptor)
            if descriptor == self._output:
                self._copy(data)
            elif descriptor == self._signals:
                self._reap()
            else:
                self._end(data.decode().partition("\n")[0] or "interrupted")
                self._grace = self._grace if data else supervisor.ORPHAN_GRACE

    def _wait_for_children(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._childless and (left := deadline - time.monotonic()) > 0:
            self._handle_events(left)

    def _copy(self, data: bytes) -> None:
        self._last_activity = time.monotonic() if data else self._last_activity
        self._last_full_read = self._last_activity if len(data) == _PIECE else self._last_full_read
        try:
            if self._log:
                self._log.write(data)
        except OSError as error:
            self._log = None
            self._cannot_write(error)
        if self._finder and has_traceback(data, self._last_read):
            self._find(lambda finder: finder.note_traceback(os.path.basename(self._orders["log"])))
        self._last_read = data

    def _cannot_write(self, error: OSError) -> None:
        # A log with a piece missing cannot be judged, however the command itself ended.
        self._reason = "error"
        self._detail = f"cannot write {error.filename or self._orders['log']}: {error.strerror}; free some space"

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
                elif self._finder:
                    self._reaped[ended[0]] = ended[1]
        except ChildProcessError:
            self._childless = True

    def _check_limits(self, start: float) -> None:
        now, timeout, stall = time.monotonic(), self._orders["timeout"], self._orders["stall_timeout"]
        for path, before in self._sizes.items():
            try:
                if (size := os.stat(path).st_size) != before:
                    self._sizes[path], self._last_activity = size, now
            except OSError:
                pass
        if timeout and now - start > timeout:
            self._end("timeout")
        elif stall and now - self._last_activity > stall:
            self._end("stall")

    def _save_stacks(self) -> None:
        from pytest_fluxperf.launch.supervisor import stacks, tree

        try:
            log = Log(os.path.join(self._folder, "stacks.txt"), self._orders["secrets"])
            aborted = stacks.save_stacks(tree.descendants(), log)
            log.close()
            if aborted:
                self._wait_for_children(1.0)
        except OSError:
            pass

    def _terminate(self) -> tuple[int, list[int]]:
        """End all processes of the run. Return how many there were, and the ids of those that did not end."""
        if self._childless:
            return 0, []
        from pytest_fluxperf.launch.supervisor import tree

        processes = tree.descendants()
        tree.send(processes, signal.SIGTERM)
        # A stopped process acts on TERM only once it runs again.
        tree.send(processes, signal.SIGCONT)
        self._wait_for_children(self._grace)
        return len(processes), self.kill(supervisor.KILL_WAIT)

    def _finish_output(self) -> None:
        os.set_blocking(self._output, False)
        try:
            while data := os.read(self._output, _PIECE):
                self._copy(data)
        except BlockingIOError:
            pass
        try:
            if self._log:
                self._log.close()
            tidy(self._orders["log"], self._orders["scratch"], self._orders["secrets"])
        except OSError as error:
            self._cannot_write(error)
        if self._finder or (self._orders["outputs"] and os.path.exists(self._orders["outputs"]["index"])):
            self._find(lambda finder: finder.finish())
