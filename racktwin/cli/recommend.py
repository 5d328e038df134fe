"""`racktwin recommend`."""

import json
import math
import os
import re
import secrets
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.cli.serve import KEY
from racktwin.errors import ConfigError, RacktwinError

_TIMEOUT_S = 5.0


class NoAnswerError(RacktwinError):
    """The service is down, or does not let us in."""


class InDoubtError(NoAnswerError):
    """The request may have reached the service, and may yet be carried out."""


def _ask(method: str, url: str, job: dict[str, Any] | None, key: str, timeout_s: float) -> dict[str, Any]:
    import urllib3

    secret = os.environ.get(KEY, "").strip()
    headers = {"Idempotency-Key": key} | ({"Authorization": f"Bearer {secret}"} if secret else {})
    try:
        reply = urllib3.request(
            method, f"{url.rstrip('/')}/v1/recommendations", json=job, timeout=urllib3.Timeout(total=timeout_s),
            headers=headers, retries=False,
        )  # fmt: skip
        answer = json.loads(reply.data)
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        unsent = isinstance(error, urllib3.exceptions.ConnectTimeoutError | urllib3.exceptions.LocationValueError)
        raise (NoAnswerError if unsent else InDoubtError)(
            f"The service does not answer ({type(error).__name__})."
        ) from None
    if isinstance(answer, dict) and ("sbatch" in answer or "cancelled" in answer):
        return answer
    detail = answer.get("detail") if isinstance(answer, dict) else None
    if reply.status == 422:
        raise ConfigError(str(detail))
    raise (InDoubtError if reply.status >= 500 else NoAnswerError)(f"The service answered {reply.status}: {detail}")


def _from_service(url: str, job: dict[str, Any]) -> dict[str, Any]:
    """Ask a service. A booking whose answer is lost is asked for again under its key, and then withdrawn."""
    key = secrets.token_hex(16)
    try:
        return _ask("POST", url, job, key, _TIMEOUT_S)
    except InDoubtError:
        if not job["book"]:
            raise
    try:
        return _ask("POST", url, job, key, _TIMEOUT_S)
    except NoAnswerError as error:
        # A service that is only stalled finds this in its socket's queue when it goes on.
        with suppress(NoAnswerError):
            _ask("DELETE", url, None, key, _TIMEOUT_S / 5)
        raise NoAnswerError(f"{error} The request to book, with the Idempotency-Key {key}, is withdrawn.") from None


def _from_here(source: str, job: dict[str, Any], **settings: Any) -> dict[str, Any]:
    from racktwin.agents.advice import Advisor, Job
    from racktwin.config import validated

    asked = validated(Job, job, "options")
    if asked.book and not settings["state"]:
        raise ConfigError("--book needs somewhere to keep the booking: give --url or --state.")
    output.warn_of_compiling()
    return Advisor(source, **settings).recommend([asked])[0]


def _show(answer: dict[str, Any]) -> None:
    from racktwin.report.advice import options_table

    print(answer["reason"], end="\n\n")
    if answer.get("expected"):
        output.show_table(options_table(answer))
        print(f"Policy: {answer['policy']}.{' The inputs are synthetic.' * answer['synthetic']}")
    booked = [f"Booked as {answer['booking_id']}"] if answer.get("booking_id") else []
    print(*booked, *(f"Warning: {text}" for text in answer["warnings"]), f"sbatch {answer['sbatch']}", sep="\n")


def command(
    gpus: Annotated[float, typer.Option(min=0.001, max=1e6, help="GPUs that the job needs.")],
    duration_h: Annotated[float, typer.Option(min=1 / 3600, max=1e6, help="Its time limit without a cap, in hours.")],
    source: options.Source = "three-sites",
    deadline: Annotated[str | None, typer.Option(help="When it must have ended, such as 2025-06-01T12:00Z.")] = None,
    site: Annotated[list[str] | None, typer.Option(help="A site at which it may run; may be repeated.")] = None,
    home: Annotated[str | None, typer.Option(help="Where its data is. By default the first site.")] = None,
    gpu_type: Annotated[str | None, typer.Option(help="Such as h100.")] = None,
    kind: Annotated[str | None, typer.Option(help="pretrain, finetune (the default) or inference.")] = None,
    data_gb: Annotated[float | None, typer.Option(help="Data to move if it runs away from home.")] = None,
    objective: Annotated[str | None, typer.Option(help="carbon (the default), cost or energy.")] = None,
    max_slowdown: Annotated[
        float | None, typer.Option(help="Share by which a cap may lengthen it; 0.1 by default.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="A name for its booking.")] = None,
    book: Annotated[bool, typer.Option("--book", help="Reserve the GPUs.")] = False,
    url: Annotated[str | None, typer.Option(envvar="RACKTWIN_URL", help="Ask this running service.")] = None,
    state: Annotated[Path | None, typer.Option(help="Without a service, a folder of bookings.")] = None,
    at: options.At = None,
    policy: options.Placer = "shipped",
    sbatch: Annotated[bool, typer.Option("--sbatch", help="Only flags, for: sbatch $(racktwin recommend ...)")] = False,
    as_json: options.Json = False,
) -> None:
    """Say where, when and at what power cap to run a job. If the service is down, the advice is to run now."""
    given = {
        "gpus": gpus, "duration_h": duration_h, "deadline": deadline, "sites": site, "home": home, "gpu_type": gpu_type,
        "kind": kind, "data_gb": data_gb, "objective": objective, "max_slowdown": max_slowdown, "name": name,
        "book": book,
    }  # fmt: skip
    job = {key: value for key, value in given.items() if value is not None}
    if math.isnan(gpus + duration_h):
        raise ConfigError("--gpus and --duration-h must be numbers.")
    if url and (source != "three-sites" or state or at or policy != "shipped"):
        raise ConfigError(
            "A running service has its own scenario, --state, --at and --policy. Leave those out, or --url."
        )
    try:
        answer = _from_service(url, job) if url else _from_here(source, job, state=state, at=at, policy=policy)
    except NoAnswerError as error:
        typed = f"{gpu_type}:" if gpu_type and re.fullmatch(r"\w[\w.-]*", gpu_type) else ""
        flags = f"--gpus={typed}{math.ceil(gpus)} --time={math.ceil(60 * duration_h)}"
        answer = {"fits": None, "reason": "Run now.", "policy": "run now", "sbatch": flags, "warnings": [str(error)]}
    if as_json:
        return output.show_json(answer)
    if not sbatch:
        return _show(answer)
    moved = answer.get("site") and answer["site"] != answer["run_now"]["site"] and "--clusters" not in answer["sbatch"]
    unreached = (
        [f"{answer['site']} has no slurm_cluster in the scenario, so submit the job there yourself."] if moved else []
    )
    print(
        *(f"racktwin: {text}" for text in [answer["reason"], *answer["warnings"], *unreached]),
        sep="\n",
        file=sys.stderr,
    )
    print(answer["sbatch"])
