"""Tells truce operator what a playbook does, as lines of JSON on a pipe."""

import json
import os
import signal
from typing import Any

from ansible.plugins.callback import CallbackBase

DOCUMENTATION = """
name: truce_events
type: notification
short_description: reports tasks to truce operator
description: Loaded by truce operator, and idle without it.
"""

Outcome = dict[str, Any]

MAX_TEXT = 16384
MAX_WORD = 1024
REQUEUE = ("requeue_after", "operator_sdk.util.requeue_after")
DEBUG = ("debug", "ansible.builtin.debug", "ansible.legacy.debug")


def without_last_word(cut: str) -> str:
    """Drops what a cut has left of a word: the operator would not know that part of a secret value."""
    return cut[:-MAX_WORD] + cut[-MAX_WORD:].rpartition(" ")[0]


def text(value: Any) -> str:
    if not isinstance(value, str):
        value = json.dumps(value, default=str, ensure_ascii=False)
    return value if len(value) <= MAX_TEXT else without_last_word(value[:MAX_TEXT])


def parts(result: Any) -> tuple[Any, Any, Outcome]:
    """Returns the host, task and outcome. Ansible has censored that under no_log."""
    if hasattr(result, "result"):  # From ansible-core 2.19.
        return result.host, result.task, result.result
    return result._host, result._task, result._result


def items(outcome: Outcome) -> list[Outcome]:
    """Returns the outcomes of a loop, or else the task's one."""
    looped = outcome.get("results")
    return [i for i in looped if isinstance(i, dict)] if isinstance(looped, list) else [outcome]


def failure(outcome: Outcome) -> Any:
    if "censored" in outcome:
        return "the message is hidden by no_log"
    own = [text(i["msg"]) for i in items(outcome) if i.get("failed") and i.get("msg")]
    return "; ".join(own) or outcome.get("msg") or outcome.get("reason") or "unknown playbook failure"


def printed(outcome: Outcome, stream: str) -> str:
    """Returns the end of what a failed command or module wrote, which has the cause."""
    failed = [i for i in items(outcome) if i is outcome or i.get("failed")]
    whole = "\n".join(filter(None, (str(i.get(stream) or i.get("module_" + stream) or "") for i in failed)))
    return text(whole[::-1])[::-1]


def names(task: Any) -> dict[str, str]:
    """Returns a task's name, and the same as its file has it."""
    written = getattr(task, "_ds", None)
    template = written.get("name") if isinstance(written, dict) else None
    return {"task": text(task.get_name()), "template": text(template or "")}


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "notification"
    CALLBACK_NAME = "truce_events"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self) -> None:
        super().__init__()
        # Removed, so that a playbook which a task starts does not report too.
        descriptor = os.environ.pop("TRUCE_EVENTS_FD", None)
        self.disabled = descriptor is None
        if not self.disabled:
            os.set_inheritable(int(descriptor), False)
            self.pipe = os.fdopen(int(descriptor), "w")

    def send(self, event: str, **fields: Any) -> None:
        try:
            self.pipe.write(json.dumps(dict(fields, event=event)) + "\n")
            self.pipe.flush()
        except BrokenPipeError:
            # The operator has died, and its successor may be running this resource.
            os.killpg(0, signal.SIGKILL)

    def report(self, event: str, result: Any, message: Any = "", **details: str) -> None:
        host, task, _ = parts(result)
        self.send(event, host=text(host.get_name()), message=text(message), **names(task), **details)

    def report_failure(self, event: str, result: Any) -> None:
        _, task, outcome = parts(result)
        self.report(event, result, failure(outcome), file=text(task.get_path() or ""),
                    stderr=printed(outcome, "stderr"), stdout=printed(outcome, "stdout"))

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool = False) -> None:
        self.send("task", **names(task))

    v2_playbook_on_handler_task_start = v2_playbook_on_task_start

    def v2_runner_on_ok(self, result: Any) -> None:
        _, task, outcome = parts(result)
        self.report("changed" if outcome.get("changed") else "ok", result)
        for item in items(outcome) if task.action in REQUEUE + DEBUG else ():
            if item.get("skipped"):
                continue
            if task.action in REQUEUE:
                self.report("requeue", result, item.get("period", ""))
            else:
                shown = {key: value for key, value in item.items() if not key.startswith("_ansible")}
                self.report("debug", result, shown.get("msg", shown))

    def v2_runner_on_skipped(self, result: Any) -> None:
        self.report("skipped", result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self.report_failure("ignored" if ignore_errors else "failed", result)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.report_failure("unreachable", result)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        for host in stats.processed:
            self.send("host", host=text(host), counts=stats.summarize(host))
        self.send("end")
