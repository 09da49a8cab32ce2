"""Recognizes log lines that report an abnormal termination of the test process or a device error."""

import re

_FATAL_ANYWHERE = re.compile(
    r"Fatal Python error: |\(core dumped\)|\(核心已转储\)|terminate called (?:after|without)|\*\*\* stack smashing"
    r"|Signal \d+ \(SIG[A-Z]+\) received|terminated with signal SIG|worker '?gw\d+'? crashed|node down: Not properly"
)
_FATAL_MESSAGE = re.compile(
    r"(?:^[ .sxFEu]*?|\.\.\. |\.py [.sxFE]*|line \d+: +\d+ |^\[\d+\][+-]? +(?:\d+ )?|^zsh: |^!+ )"
    r"(?:(?i:segmentation fault|bus error|illegal (?:hardware )?instruction|floating point exception"
    r"|abort(?:ed)?|killed|terminated)(?=$|  | python|: \d+$)|段错误|已放弃|已杀死|总线错误"
    r"|KeyboardInterrupt(?=$| !)|\^C|INTERNALERROR>"
    r"|double free or corruption|corrupted (?:size vs|double-linked)|(?:free|malloc|realloc|munmap_chunk)\(\): "
    r"|\++ Timeout \+|Timeout \(\d+:\d\d:\d\d\)!)"
)
_DEVICE_ERROR = re.compile(
    r"NPU (?:function error|error|warning)[:,]|call acl\w+ failed|The Inner error is reported|ERR0\d[1-3]00 [A-Z]+ call"
    r"|\bE[EIJLZ]\d{4}(?::|\[PID|\):)|(?:ACL|AclrtSynchronize\w+) (?:stream|device) synchronize failed"
    r"|HCCL (?:function )?error|(?i:ai ?core|vector core|aicpu) (?:exception|execution is abnormal)"
)
_EXIT_CODE = re.compile(
    r"(?i)^\W*+(?:(?:process|command|script) )?(?:\w{1,20}_)?(?:exit(?:ed|[ _]?(?:code|status))?|return[ _]?code|rc"
    r"|退出码|返回码|(?:error: process )?(?:finished|completed|exited|terminated) with (?:exit )?code)"
    r"[ :=]{1,8}(-?\d{1,3})\b"
)
_LAUNCHER_ERROR = re.compile(r"ChildFailedError|failed \(exitcode: -?[1-9]|ERR99999 UNKNOWN")


def is_fatal(line: str) -> bool:
    """Return whether `line` reports a fatal signal, an abort, a timeout or an interrupt."""
    return bool(_FATAL_ANYWHERE.search(line) or _FATAL_MESSAGE.search(line))


def is_device_error(line: str) -> bool:
    """Return whether `line` reports an error of the NPU, of CANN's ACL runtime or of HCCL."""
    return bool(_DEVICE_ERROR.search(line))


def is_failing_exit(line: str, previous_line: str) -> bool:
    """Return whether `line` reports a non-zero exit code or an uncaught exception of the test process.

    If `previous_line` is `echo $?`, `line` is read as a bare exit code.
    """
    if previous_line.endswith("echo $?"):
        return line.strip().isdecimal() and line.strip() != "0"
    exit_code = _EXIT_CODE.match(line)
    return bool((exit_code and int(exit_code[1])) or _LAUNCHER_ERROR.search(line))
