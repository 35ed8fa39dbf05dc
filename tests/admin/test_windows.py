"""The SDK and the command, in a Python that lacks and refuses what Windows does."""

import pytest

from support.processes import run_script

AS_ON_WINDOWS = """
    import errno, fcntl, mmap, os, select, signal, socket, sys, threading
    import asyncio, click, grpc, numpy as np, tqdm  # They have their own ways to tell the system.

    for module, names in {
        signal: "SIGHUP SIGPIPE SIGALRM SIGKILL SIGQUIT SIGUSR1 setitimer pthread_kill",
        os: "fork register_at_fork sched_getaffinity sched_yield getuid fchmod pread O_DIRECTORY",
        select: "poll epoll POLLIN POLLERR POLLHUP",
        socket: "AF_UNIX MSG_NOSIGNAL recv_fds send_fds",
        mmap: "MAP_SHARED MAP_PRIVATE PROT_READ PROT_WRITE",
    }.items():
        for name in names.split():
            delattr(module, name)
    sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd"]))

    def fsync(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")

    def refuse_files_in_use(event, arguments):
        if event in ("os.rename", "os.remove"):
            used = [os.path.realpath(each.path) for each in os.scandir("/proc/self/fd")]
            used += [line.split()[-1] for line in open("/proc/self/maps")]
            if any(isinstance(p, str) and os.path.abspath(p) in used for p in arguments[:2]):
                raise PermissionError(errno.EACCES, "The file is in use")

    os.fsync = fsync
    sys.addaudithook(refuse_files_in_use)
    address = os.environ["KERNELWIRE_ADDRESS"] = sys.argv[1]
    id, folder = sys.argv[2:]
    os.chdir(folder)
"""


@pytest.mark.slow
def test_the_sdk_and_the_command_work(server, s, tmp_path):
    script = f"""{AS_ON_WINDOWS}
    import kernelwire as kw
    from kernelwire_command.options import main

    def command(*words):
        sys.argv[1:] = words
        try:
            main()
        except SystemExit as end:
            return end.code

    with kw.connect(address) as k:
        large, s = k.empty(1 << 22), k.attach(id)
        large[:] = 2
        kw.function(lambda p, x: x * large).save("f.safetensors")
        (loaded := kw.load("f.safetensors")).save("f.safetensors")
        print(k.run(loaded, large).mean(), k.info().shared_memory)
        with s.writer("rows") as w:
            w.append(5)
        print([command(*words.split()) for words in (
            f"dump {{id}} d", f"restore {{id}} d -f", f"dump {{id}} d -f",
            f"get {{id}} rows -o x.npy", f"put {{id}} copy x.npy", f"get {{id}} copy -o x.npy",
        )], sorted(os.listdir()))

        def follow(*arguments, follow=kw.Session.follow):
            s.copy_index("rows", 6)
            return follow(*arguments)

        def write(text, write=sys.stdout.write):
            if text == "6":
                raise KeyboardInterrupt
            write(text)

        kw.Session.follow, sys.stdout.write = follow, write
        print(command("tail", "-f", id, "rows"))
    """
    assert run_script(script, server.address, s.id, tmp_path) == [
        "4.0 False",
        "[0, 0, 0, 0, 0, 0] ['d', 'f.safetensors', 'x.npy']",
        "0\t5",
        "1\t130",
    ]
