import os
import pty
import subprocess
import sys

from onlinectr.support.wording import printable
from tests.conftest import COMMAND


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from onlinectr.cli.dispatch import cli, run\n"
        "assert not any(run([*words, '--help']) for words in [[], *([name] for name in cli.commands)])\n"
        "assert not {'numpy', 'numba', 'rich'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], stdout=subprocess.DEVNULL).returncode == 0


def test_a_terminal_without_a_log_is_told_so():
    near, far = pty.openpty()
    done = subprocess.run([*COMMAND, "fit"], stdin=far, capture_output=True, timeout=60)
    os.close(near), os.close(far)
    assert done.returncode == 2 and b"no log" in done.stderr


def test_the_summary_shows_each_learner_beside_the_constant(cli, sample):
    out = cli("fit", sample, "--holdout-day", 10, "--model", "m", "--bits", 16).out
    for name in ("model", "ftrl", "adpredictor", "constant"):
        assert out.count(f"\n  {name} ") == 2
    assert out.index("\n  model ") < out.index("\n  ftrl ")
    assert "2024-03-10" in out and "lacks the held-out rows" in out


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[31m\n\u202eé") == r"a\x1b[31m\n\u202eé"


def test_an_interrupt_inside_a_callback_of_the_compiler_ends_the_run():
    program = (
        "import ctypes, signal; from onlinectr.cli import dispatch, main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "dispatch.run = lambda: ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))() or 0\n"
        "main.main()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"onlinectr: interrupted\n")


def test_an_interrupt_while_the_commands_are_imported_has_no_traceback():
    program = (
        "import signal, sys\n"
        "sys.addaudithook(lambda event, a: event == 'import' and a[0] == 'click' and signal.raise_signal(2))\n"
        "import onlinectr.__main__"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"onlinectr: interrupted\n")


def test_a_closed_stderr_is_no_fault(sample):
    done = subprocess.run(
        [*COMMAND, "fit", sample, "--bits", "16"], preexec_fn=lambda: os.close(2), stdout=subprocess.PIPE
    )
    assert done.returncode == 0 and b"Progressive" in done.stdout


def test_a_warning_is_not_repeated_by_later_passes(cli, sample, tmp_path):
    (tmp_path / "more.csv").write_text(sample.read_text().replace("\n", ",more\n"))
    assert cli("fit", sample, "more.csv", "--passes", 2, "--bits", 16).err.count("'more'") == 1


def test_output_is_never_appended_to_the_log(sample, tmp_path):
    (log := tmp_path / "log.csv").write_bytes(sample.read_bytes())
    with log.open("ab") as out:
        assert subprocess.run([*COMMAND, "fit", log], stdout=out).returncode == 2
    assert log.read_bytes() == sample.read_bytes()
