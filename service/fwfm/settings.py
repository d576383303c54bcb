"""The server's options. Each is also an environment variable. Light to import, for `--help`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le

from fwfm.errors import FwfmError
from fwfm.spelling import comma_separated


def option(default: Any, metavar: str, description: str) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": description})


Count = Annotated[int, Ge(1)]
Seconds = Annotated[float, Gt(0), Le(86400)]


@dataclass(frozen=True)
class Settings:
    """Those with `option` are the command's flags."""

    path: Path
    host: str = option("127.0.0.1", "HOST", "the address to listen on; :: is every one")
    port: Annotated[int, Ge(0), Le(65535)] = option(8000, "PORT", "the port to listen on")
    workers: Count | None = option(None, "N", "scoring processes (default: the CPUs this process may use)")
    name: str = option("fwfm", "NAME", "the name of PATH's model")
    model: tuple[str, ...] = option((), "NAME=PATH", "serve this bundle or model folder too; repeatable")
    ignore_field: tuple[str, ...] = option((), "NAME", "accept and ignore this name in requests; repeatable")
    require_field: tuple[str, ...] = option(
        (), "NAME", "refuse requests without this key, or `all`; repeatable"
    )
    max_body_bytes: Count = option(16 * 2**20, "N", "the largest request body")
    max_instances: Count = option(10_000, "N", "the most candidates in a request")
    max_explain_instances: Count = option(100, "N", "the same for /explain")
    max_queue_ms: Count = option(2000, "MS", "refuse work that has waited this long")
    max_queue_bytes: Count = option(256 * 2**20, "N", "refuse work while a worker holds this much unanswered")
    grace_seconds: Annotated[float, Ge(0), Le(86400)] = option(5, "S", "keep serving this long after SIGTERM")
    keep_alive_seconds: Seconds = option(
        620, "S", "close idle connections; keep it above the load balancer's"
    )
    read_timeout_seconds: Seconds = option(10, "S", "close connections that take this long to send a request")
    ssl_certfile: Path | None = option(None, "FILE", "serve HTTPS with this certificate chain")
    ssl_keyfile: Path | None = option(None, "FILE", "the certificate's private key")
    ssl_ca_certs: Path | None = option(
        None, "FILE", "require client certificates signed by these authorities"
    )
    # Secrets come from the environment alone: any user of the machine can read a command line.
    ssl_keyfile_password: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)

    @property
    def paths(self) -> dict[str, Path]:
        """Each model's bundle or model folder, by its name."""
        others = (each.partition("=") for each in self.model)
        return {self.name: self.path} | {name: Path(path) for name, _, path in others}


def read_settings(given: Mapping[str, Any], environment: Mapping[str, str] = os.environ) -> Settings:
    """Options that were `given` win over FWFM_* variables."""
    from pydantic import TypeAdapter, ValidationError

    unknown = given.keys() - {each.name for each in fields(Settings)}
    if unknown:
        raise FwfmError(f"there is no option {min(unknown)!r}; `fwfm serve --help` lists them")
    values: dict[str, Any] = {}
    sources = {}
    for each in fields(Settings):
        value = given.get(each.name)
        sources[each.name] = f"--{each.name.replace('_', '-')}"
        if value is None:
            sources[each.name] = f"FWFM_{each.name.upper()}"
            value = environment.get(sources[each.name], "").strip() or None
        if each.name == "port" and str(value).startswith("tcp://"):
            continue  # Kubernetes sets this for a Service named fwfm
        if value is not None and each.default == ():
            value = _as_list(value, may_hold_commas=each.name == "model")
        if value is not None:
            values[each.name] = value
    if "path" not in values:
        raise FwfmError("give the bundle or model folder to serve as PATH or FWFM_PATH, or try `fwfm demo`")
    if ("FWFM_API_KEY" in environment or "api_key" in values) and not values.get("api_key"):
        raise FwfmError("FWFM_API_KEY is empty; give it a key, or unset it to serve without one")
    _check_model_names(values.get("name", "fwfm"), values.get("model", ()), sources)
    if "ssl_certfile" not in values and values.keys() & {"ssl_keyfile", "ssl_ca_certs"}:
        raise FwfmError("HTTPS needs --ssl-certfile too")
    try:
        return TypeAdapter(Settings).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise FwfmError(f"{sources[str(first['loc'][0])]} {first['input']}: {first['msg']}") from None


def _as_list(value: Any, may_hold_commas: bool) -> list[str]:
    """A repeatable option's values: from text with commas, from a list or, for NAME=PATH, from a dict."""
    if isinstance(value, Mapping):
        return [f"{name}={path}" for name, path in value.items()]
    if may_hold_commas and not isinstance(value, str):
        return list(value)
    return comma_separated(value if isinstance(value, str) else ",".join(value))


def _check_model_names(first: str, others: Sequence[str], sources: Mapping[str, str]) -> None:
    named = [(first, sources["name"])]
    for each in others:
        name, _, path = each.partition("=")
        if not path:
            raise FwfmError(f"{sources['model']} takes NAME=PATH, not {each!r}")
        if name in dict(named):
            raise FwfmError(f"two models are named {name!r}; give each its own name")
        named.append((name, sources["model"]))
    for name, source in named:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise FwfmError(
                f"{source}: a name goes into paths, so it may hold only letters, digits and . - _"
            )
