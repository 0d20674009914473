"""Cutting this process off from the world, for good, with a seccomp filter.

The filter lists what is allowed, and the kernel kills the process at any other system call. A
node can catch an error, but not that. The filter covers every thread, those already running too.

What was opened before the seal is dead: its descriptor is pointed at /dev/null, and the filter
kills at any use of it. The seal guards against accidents. It is no sandbox for hostile code.
"""

from __future__ import annotations

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Sequence
from typing import NamedTuple

from .system_calls import ARCHITECTURES, Architecture

# Calls that only compute, wait, or look at the process and the file system.
_HARMLESS = """access arch_prctl brk chdir clock_getres clock_gettime clock_nanosleep epoll_create1
    epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd2 exit exit_group faccessat faccessat2
    fadvise64 fstat fstatfs futex get_mempolicy getcpu getcwd getegid geteuid getgid getgroups
    getpeername getpgid getpid getppid getpriority getrandom getresgid getresuid getrlimit
    getrusage getsockname getsockopt gettid gettimeofday getuid lstat madvise mbind membarrier
    mprotect mremap munmap nanosleep newfstatat pipe pipe2 poll ppoll pselect6 readlink readlinkat
    restart_syscall rseq rt_sigaction rt_sigprocmask rt_sigreturn sched_getaffinity sched_getparam
    sched_getscheduler sched_yield select set_robust_list setitimer setsockopt sigaltstack socket
    socketpair stat statfs statx sysinfo time times uname""".split()  # noqa: SIM905
# Calls that use the descriptor in their first argument. A live one is a file that was opened for
# reading, a socket that cannot connect, or a pipe within the process.
_ON_A_DESCRIPTOR = """dup getdents64 lseek pread64 read readv recvfrom recvmsg shutdown write
    writev""".split()  # noqa: SIM905

# Classic BPF, and what a seccomp filter can return.
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _KILL, _FAIL_WITH = 0x7FFF_0000, 0x8000_0000, 0x0005_0000
_SUCCEED = _FAIL_WITH | 0
_EINVAL, _ENOTTY, _ENOSYS = 22, 25, 38
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_CLONE_THREAD = 0x10000
_PROT_NONE, _MAP_PRIVATE, _MAP_FIXED, _MAP_ANONYMOUS = 0, 0x2, 0x10, 0x20
# O_WRONLY, O_RDWR, O_CREAT, O_TRUNC, O_APPEND and __O_TMPFILE.
_WRITING = 0o1 | 0o2 | 0o100 | 0o1000 | 0o2000 | 0o20000000
# F_GETFD, F_SETFD, F_GETFL and F_SETFL. F_DUPFD and F_DUPFD_CLOEXEC. Locks are not among them.
_FLAG_COMMANDS, _DUPLICATING_COMMANDS = (1, 2, 3, 4), (0, 1030)
# FIONREAD, FIONBIO, FIONCLEX and FIOCLEX.
_OWN_IOCTLS = (0x541B, 0x5421, 0x5450, 0x5451)
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_SET_MODE_FILTER, _ALL_THREADS = 1, 1
_FIRST_PRIVATE_DESCRIPTOR = 3
_SIGKILL = 9


class SealError(Exception):
    """This process cannot be sealed."""


def why_no_seal() -> str | None:
    """Why no process can be sealed on this system, or None if one may be."""
    is_64_bit = sys.maxsize > 2**32
    if sys.platform == "linux" and is_64_bit and platform.machine() in ARCHITECTURES:
        return None
    return (
        f"there is no seal on {platform.system()} ({platform.machine()}). Proofs need Linux on "
        "x86-64 or arm64, as in a container"
    )


def seal(keep: Sequence[int]) -> list[int]:
    """Seal the process. What it prints from here on is dropped.

    Args:
        keep: Descriptors that stay usable, under new numbers.

    Returns:
        The new numbers of `keep`.

    Raises:
        SealError: The system has no seccomp, or does not let this process use it.
    """
    reason = why_no_seal()
    if reason:
        raise SealError(reason)
    import resource

    libc = ctypes.CDLL(None, use_errno=True)
    architecture = ARCHITECTURES[platform.machine()]
    # A process that the kernel kills would otherwise leave a core file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sink, dead = os.open(os.devnull, os.O_WRONLY), os.open(os.devnull, os.O_RDONLY)
    os.dup2(dead, 0)
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    # With every gap filled, all that is opened later gets a number from `first_live` on.
    first_live = max(_open_descriptors()) + 1
    while os.dup(dead) < first_live:
        pass
    first_live = max(_open_descriptors(), default=0) + 1
    kept = [_duplicate(descriptor, first_live) for descriptor in keep]
    shared = _shared_mappings()
    _prctl(libc, _PR_SET_PDEATHSIG, _SIGKILL)
    _prctl(libc, _PR_SET_NO_NEW_PRIVS, 1)
    opened_meanwhile = set(_open_descriptors()) - set(kept)
    _prctl(libc, _PR_SET_DUMPABLE, 0)
    _load(libc, architecture, _program(architecture, first_live, dead))
    for descriptor in {*range(first_live), *opened_meanwhile} - {0, 1, 2, dead}:
        os.dup2(dead, descriptor)
    for start, length in shared:
        _make_inaccessible(libc, start, length)
    return kept


def _open_descriptors() -> list[int]:
    listed = map(int, os.listdir("/proc/self/fd"))
    return [number for number in listed if os.path.lexists(f"/proc/self/fd/{number}")]


def _duplicate(descriptor: int, at_least: int) -> int:
    import fcntl

    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, at_least)


def _shared_mappings() -> list[tuple[int, int]]:
    """Memory through which a write reaches a file or another process with no system call."""
    found = []
    with open("/proc/self/maps", errors="replace") as maps:
        for line in maps:
            addresses, permissions = line.split()[:2]
            if "w" in permissions and "s" in permissions:
                start, end = (int(address, 16) for address in addresses.split("-"))
                found.append((start, end - start))
    return found


def _make_inaccessible(libc: ctypes.CDLL, start: int, length: int) -> None:
    libc.mmap.restype = ctypes.c_void_p
    flags = _MAP_PRIVATE | _MAP_FIXED | _MAP_ANONYMOUS
    address, size = ctypes.c_void_p(start), ctypes.c_size_t(length)
    if libc.mmap(address, size, _PROT_NONE, flags, -1, ctypes.c_long(0)) != start:
        raise SealError(f"shared memory cannot be closed ({os.strerror(ctypes.get_errno())})")


def _prctl(libc: ctypes.CDLL, option: int, value: int) -> None:
    if libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise SealError(f"the kernel refused prctl ({os.strerror(ctypes.get_errno())})")


class _Program(ctypes.Structure):
    """The kernel's `struct sock_fprog`."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _load(libc: ctypes.CDLL, architecture: Architecture, instructions: list[bytes]) -> None:
    program = _Program(len(instructions), b"".join(instructions))
    arguments = map(
        ctypes.c_long, (architecture.numbers["seccomp"], _SET_MODE_FILTER, _ALL_THREADS)
    )
    if libc.syscall(*arguments, ctypes.byref(program)):
        raise SealError(f"the kernel refused the filter ({os.strerror(ctypes.get_errno())})")


class _Case(NamedTuple):
    """If a test of one argument holds, return `result`. With `negated`, if it does not."""

    argument: int
    test: int
    operand: int
    result: int
    negated: bool = False
    # Whether to look at the upper half of a pointer.
    upper: bool = False


class _Rule(NamedTuple):
    """The first case that applies decides a call."""

    cases: Sequence[_Case]
    otherwise: int


def _rules(first_live: int, dead: int) -> dict[str, _Rule]:
    def if_dead(argument: int, result: int) -> list[_Case]:
        return [
            _Case(argument, _JUMP_IF_AT_LEAST, first_live, _ALLOW),
            _Case(argument, _JUMP_IF_AT_LEAST, _FIRST_PRIVATE_DESCRIPTOR, result),
        ]

    def if_given(pointer: int, result: int) -> list[_Case]:
        halves = (False, True)
        return [_Case(pointer, _JUMP_IF_EQUAL, 0, result, True, upper) for upper in halves]

    def if_one_of(argument: int, values: Sequence[int], result: int) -> list[_Case]:
        return [_Case(argument, _JUMP_IF_EQUAL, value, result) for value in values]

    only_duplicating = [
        _Case(0, _JUMP_IF_AT_LEAST, first_live, _KILL, negated=True),
        *if_one_of(1, _DUPLICATING_COMMANDS, _ALLOW),
    ]
    rules = {name: _Rule([], _ALLOW) for name in _HARMLESS}
    rules |= {name: _Rule(if_dead(0, _KILL), _ALLOW) for name in _ON_A_DESCRIPTOR}
    return rules | {
        # A dead descriptor stays open, so that its number is never given to a live one.
        "close": _Rule(if_dead(0, _SUCCEED), _ALLOW),
        "dup2": _Rule(if_one_of(0, [dead], _ALLOW), _KILL),
        "dup3": _Rule(if_one_of(0, [dead], _ALLOW), _KILL),
        "fcntl": _Rule([*if_one_of(1, _FLAG_COMMANDS, _ALLOW), *only_duplicating], _KILL),
        "ioctl": _Rule(if_one_of(1, _OWN_IOCTLS, _ALLOW), _FAIL_WITH | _ENOTTY),
        "mmap": _Rule(if_dead(4, _KILL), _ALLOW),
        "open": _Rule([_Case(1, _JUMP_IF_ANY_BIT, _WRITING, _KILL)], _ALLOW),
        "openat": _Rule([_Case(2, _JUMP_IF_ANY_BIT, _WRITING, _KILL)], _ALLOW),
        # With an address, this sends a datagram on a socket that was never connected.
        "sendto": _Rule([*if_given(4, _KILL), *if_dead(0, _KILL)], _ALLOW),
        "clone": _Rule([_Case(0, _JUMP_IF_ANY_BIT, _CLONE_THREAD, _ALLOW)], _KILL),
        "tgkill": _Rule(if_one_of(0, [os.getpid()], _ALLOW), _KILL),
        "prlimit64": _Rule(if_given(2, _KILL), _ALLOW),
        "prctl": _Rule([], _FAIL_WITH | _EINVAL),
        # A filter cannot read these calls' arguments. The C library falls back on the old ones.
        "clone3": _Rule([], _FAIL_WITH | _ENOSYS),
        "openat2": _Rule([], _FAIL_WITH | _ENOSYS),
    }


def _program(architecture: Architecture, first_live: int, dead: int) -> list[bytes]:
    program = [
        _instruction(_LOAD, _ARCHITECTURE),
        _instruction(_JUMP_IF_EQUAL, architecture.audit_code, if_true=1),
        _instruction(_RETURN, _KILL),
        _instruction(_LOAD, _NUMBER),
    ]
    for name, rule in _rules(first_live, dead).items():
        if name in architecture.numbers:
            body = [instruction for case in rule.cases for instruction in _compiled(case)]
            body.append(_instruction(_RETURN, rule.otherwise))
            program.append(_instruction(_JUMP_IF_EQUAL, architecture.numbers[name], 0, len(body)))
            program += body
    return [*program, _instruction(_RETURN, _KILL)]


def _compiled(case: _Case) -> list[bytes]:
    offset = _ARGUMENTS + 8 * case.argument + 4 * case.upper
    return [
        _instruction(_LOAD, offset),
        _instruction(case.test, case.operand, int(case.negated), int(not case.negated)),
        _instruction(_RETURN, case.result),
    ]


def _instruction(code: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    """`if_true` and `if_false` are how many instructions a jump skips."""
    return struct.pack("HBBI", code, if_true, if_false, operand)
