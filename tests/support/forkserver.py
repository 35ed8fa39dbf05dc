"""Starts servers by forking a process that has imported one, which takes a twentieth of the time.

Run as a script, this is that process.
"""

import contextlib
import functools
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading

_REQUEST_BYTES = 1 << 20
_lock = threading.Lock()


class ForkedServer:
    """What tests use of a `Popen` of `kernelwire-server`, with its output on a pipe."""

    def __init__(self, flags, stderr):
        (output, their_output), (news, their_news) = os.pipe(), os.pipe()
        hidden = {name: None for name, module in sys.modules.copy().items() if module is None}
        request = json.dumps([flags, dict(os.environ), os.getcwd(), hidden]).encode()
        with _lock:
            socket.send_fds(_parent(), [request], [their_output, stderr.fileno(), their_news])
        os.close(their_output), os.close(their_news)
        self.stdout, self._news = open(output), open(news, "rb", buffering=0)  # noqa: SIM115
        self.pid, self.returncode = int(self._news.readline()), None

    def poll(self, seconds=0):
        with selectors.PollSelector() as selector:
            if self.returncode is None:
                selector.register(self._news, selectors.EVENT_READ)
                if selector.select(seconds):
                    with self._news:
                        self.returncode = int(self._news.readline())
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("kernelwire-server", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _parent():
    """It ends when this process closes the socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        _parent.process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    return ours


def _await_request():
    """Returns only in a new server's process."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, _REQUEST_BYTES, 3)
        if not request:
            sys.exit()
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    output, errors, news = descriptors
    os.dup2(os.open(os.devnull, os.O_RDONLY), requests.detach())
    if pid := os.fork():  # This one stays to report how the server ended.
        os.close(output)
        os.write(news, b"%d\n" % pid)
        os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.dup2(output, 1), os.dup2(errors, 2)
    for descriptor in descriptors:
        os.close(descriptor)
    return json.loads(request)


if __name__ == "__main__":
    import kernelwire_server.server  # noqa: F401
    from kernelwire_server.cli import main

    sys.argv[1:], environment, folder, hidden_modules = _await_request()
    os.environ.clear(), os.environ.update(environment), os.chdir(folder)
    sys.modules.update(hidden_modules)
    main(prog_name="kernelwire-server")
