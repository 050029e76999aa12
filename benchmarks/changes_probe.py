"""Prints what an importable vLLM's own parser and registries hold, as JSON. `changes.py` runs it.

It shares no code with the tool, and reads no source: all of it comes from live objects.
"""

import argparse
import dataclasses
import enum
import importlib
import json
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

Row = tuple[str, str, dict[str, Any]]  # Kind, name, and the default and choices where there are any.
MAX_DEPTH = 4
load = importlib.import_module


def plain(value: Any) -> Any:
    """Raises TypeError for an object, such as a whole config, whose keys are listed one by one."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value))
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return json.loads(json.dumps(value))


def facts(default: Any, choices: Any = None) -> dict[str, Any]:
    found = {}
    with suppress(TypeError):
        found["default"] = plain(default)
    if choices:
        found["choices"] = sorted(str(each) for each in choices if each is not None)
    return found


def parts(hint: Any) -> Iterator[Any]:
    yield hint
    if typing.get_origin(hint) is not typing.Literal:
        for inner in typing.get_args(hint):
            yield from parts(inner)


def literals(hint: Any) -> list[Any]:
    found = (part for part in parts(hint) if typing.get_origin(part) is typing.Literal)
    return [value for part in found for value in typing.get_args(part)]


def default_of(field: Any) -> Any:
    if hasattr(field.default, "default_factory"):  # It is pydantic's Field.
        field = field.default
    return field.default_factory() if callable(field.default_factory) else field.default


def config_keys(prefix: str, hint: Any, depth: int = 0) -> Iterator[Row]:
    for cls in parts(hint):
        if not dataclasses.is_dataclass(cls) or depth == MAX_DEPTH:
            continue
        for field in dataclasses.fields(cls):
            if field.init and getattr(field.default, "init", None) is not False and field.name[0] != "_":
                name = f"{prefix}.{field.name}"
                yield "config-key", name, facts(default_of(field), literals(field.type))
                if "SkipValidation" not in str(field.type):  # The engine fills those in.
                    yield from config_keys(name, field.type, depth + 1)


def flags() -> Iterator[Row]:
    commands = load("vllm.utils.argparse_utils").FlexibleArgumentParser().add_subparsers()
    parser = load("vllm.entrypoints.cli.serve").ServeSubcommand().subparser_init(commands)
    owners = [load("vllm.engine.arg_utils").AsyncEngineArgs, load("vllm.config").VllmConfig]
    hints = {field.name: field.type for owner in owners for field in dataclasses.fields(owner)}
    for action in parser._actions:
        spellings = action.option_strings
        if isinstance(action, argparse.BooleanOptionalAction):
            spellings = [each for each in spellings if each.replace("--no-", "--", 1) == each]
        if not spellings or action.dest == "help":
            continue
        name = next(each for each in spellings if each.startswith("--"))
        listed = action.metavar if isinstance(action.metavar, list) else None
        yield "flag", name, facts(action.default, action.choices or listed)
        yield from (("flag", alias, {}) for alias in spellings if alias != name)
        yield from config_keys(name, hints.get(action.dest))


def variables() -> Iterator[Row]:
    for name, getter in load("vllm.envs").environment_variables.items():
        cells = dict(zip(getter.__code__.co_freevars, getter.__closure__ or (), strict=True))
        choices = cells["choices"].cell_contents if "choices" in cells else None
        default, again = getter(), getter()
        is_random = default != again
        yield (
            "variable",
            name,
            {} if is_random else facts(default, choices() if callable(choices) else choices),
        )


def registries() -> Iterator[Row]:
    for name in load("vllm.model_executor.models.registry").ModelRegistry.get_supported_archs():
        yield "model", name, {}
    for name in load("vllm.tool_parsers").ToolParserManager.list_registered():
        yield "parser", f"--tool-call-parser {name}", {}
    for name in load("vllm.reasoning").ReasoningParserManager.list_registered():
        yield "parser", f"--reasoning-parser {name}", {}


def request_fields(path: str, hint: Any) -> Iterator[Row]:
    for cls in parts(hint):
        for name, field in getattr(cls, "model_fields", {}).items():
            default = field.default if field.default_factory is None else NotImplemented
            yield "field", f"{path} {field.alias or name}", facts(default, literals(field.annotation))


def routes() -> Iterator[Row]:
    """Of the routers that exist once their module is imported."""
    router_class = load("fastapi").APIRouter
    package = Path(load("vllm").__path__[0])
    for file in sorted((package / "entrypoints").rglob("*.py")):
        if "APIRouter(" not in file.read_text():
            continue
        name = ".".join(file.relative_to(package.parent).with_suffix("").parts)
        routers = [each for each in vars(load(name)).values() if isinstance(each, router_class)]
        for route in (route for router in routers for route in router.routes if hasattr(route, "path")):
            yield "route", route.path, {}
            for parameter in getattr(route.dependant, "body_params", ()):
                yield from request_fields(route.path, parameter.field_info.annotation)


def metrics() -> Iterator[Row]:
    """Those that a server registers with its default settings."""
    config = load("vllm.config")
    whole = config.VllmConfig(device_config=config.DeviceConfig("cpu"))
    whole.model_config = argparse.Namespace(served_model_name="m", max_model_len=1024, is_diffusion=False)
    load("vllm.v1.metrics.loggers").PrometheusStatLogger(whole)
    for family in load("prometheus_client").REGISTRY.collect():
        if family.name.startswith("vllm:"):
            yield "metric", family.name.removesuffix("_total"), {}


def main() -> None:
    platforms = load("vllm.platforms")
    platform = load("vllm.platforms.cpu").CpuPlatform()
    platform.check_and_update_config = lambda config: None  # It asks for the CPU build's packages.
    vars(platforms)["_current_platform"] = platform
    rows = [row for source in (variables, flags, registries, routes, metrics) for row in source()]
    Path(sys.argv[1]).write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
