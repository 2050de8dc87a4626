from numba.core import event

from onlinectr.cli import compile_ahead
from onlinectr.model.scorecard import add_rows
from onlinectr.options.config import Config


def compiling(kernel):
    with event.trigger_event("numba:compile", data={"dispatcher": kernel}):
        pass


def test_only_a_first_run_starts_a_second_process_and_that_succeeds(monkeypatch):
    monkeypatch.setattr(compile_ahead, "usable_cores", lambda: 2)
    compiler = compile_ahead.SecondCompiler(Config.parse({}))
    with event.install_listener("numba:compile", compiler):
        compiling(add_rows)
        assert compiler.process is None
        compiling(compile_ahead.encode)
        process = compiler.process
        compiling(compile_ahead.count_lines)
    assert compiler.process is process
    assert process.wait(300) == 0


def test_the_second_process_ends_with_the_run(monkeypatch):
    started, start = [], compile_ahead.subprocess.Popen
    monkeypatch.setattr(compile_ahead, "usable_cores", lambda: 2)
    monkeypatch.setattr(
        "subprocess.Popen", lambda *given, **named: started.append(start(*given, **named)) or started[0]
    )
    with compile_ahead.compiling_ahead(Config.parse({"learner": "ftrl"})):
        compiling(compile_ahead.encode)
    assert started[0].returncode is not None
