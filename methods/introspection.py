"""Derivation of a catalog entry from a method's class. Running this module writes catalog.json."""

import json
import logging
import pkgutil
from dataclasses import fields, replace
from importlib import import_module
from typing import Any

from .adapter import Adapter
from .errors import MethodError
from .loop import UpdateLoop
from .objective import Objective
from .registry.catalog import CATALOG_PATH, METHODS, OPTIONS, MethodInfo
from .registry.names import resolve_name
from .registry.options import Option, get_declared_options

logger = logging.getLogger(__name__)

_METHOD_PACKAGES = ("baselines", "objectives")


def describe_method(target: Any) -> MethodInfo:
    """Collect the options and declarations of the class `target`.

    Raises:
        MethodError: If `target` is not a subclass of `Objective` or `Adapter`, or if its options are invalid.
    """
    if not (isinstance(target, type) and issubclass(target, Objective | Adapter)):
        raise MethodError(f"{target!r} must be a subclass of paretotta.methods.Objective or Adapter.")
    is_objective = issubclass(target, Objective)
    loop_options = get_declared_options(UpdateLoop if is_objective else Adapter)
    method_options = {name: _infer_option(name, default) for name, default in target.defaults.items()}
    method_options |= {
        name: option for name, option in get_declared_options(target).items() if option is not loop_options.get(name)
    }
    for name in method_options:
        if name in loop_options:
            raise MethodError(
                f"{target.__name__} has an option {name}, but the loop has one of that name too. "
                f"({loop_options[name].help}) Rename the option, or set the loop's default in `loop_defaults`."
            )
    for name, default in target.loop_defaults.items():
        if name not in loop_options:
            raise MethodError(
                f"loop_defaults of {target.__name__} has {name}, but may have only {', '.join(loop_options)}."
            )
        loop_options[name] = replace(loop_options[name], default=default)
    return MethodInfo(
        target=target,
        help=(target.__doc__ or "").strip().partition("\n")[0],
        options=loop_options | method_options,
        is_objective=is_objective,
        needs=tuple(target.needs),
        version=target.version,
        cost=target.cost,
        needs_whole_gpu=target.needs_whole_gpu,
        teraflops=target.teraflops,
        keeps_source_model=target.keeps_source_model,
        published=dict(target.published),
    )


def _infer_option(name: str, default: Any) -> Option:
    """Create the option for an entry of `defaults`.

    It has the type and range of the built-in option `name` if that accepts `default`, or else the type of `default`.
    """
    kind = float if default is None else type(default)
    if kind not in (bool, int, float, str):
        raise MethodError(f"The default of {name} must be a number, a string, a bool or None, got {default!r}.")
    try:
        if name in OPTIONS and OPTIONS[name].parse(name, default) == default:
            return replace(OPTIONS[name], default=default)
    except MethodError as error:
        logger.debug("The option %s is distinct from the built-in one, which rejects its default: %s", name, error)
    return Option(kind=kind, optional=default is None, default=default)


def load_built_in_class(name: str) -> Any:
    """Import the class of the built-in method `name`."""
    module_name, class_name = METHODS[resolve_name(name, METHODS, "method")].target.split(":")
    return getattr(import_module(f".{module_name}", __package__), class_name)


def validate_catalog_entry(name: str) -> None:
    """Raise `MethodError` if the catalog entry of the method `name` differs from its class.

    A study reads defaults from the catalog, so it would ignore a default that was edited only in the class.
    """
    catalog_entry = METHODS[name]
    class_entry = describe_method(load_built_in_class(name))
    if replace(class_entry, target=catalog_entry.target, help=catalog_entry.help) != catalog_entry:
        raise MethodError(
            f"The options or the version of {name} were edited. Run `make catalog` in paretotta's source directory."
        )


def _discover_built_in_classes() -> dict[str, type]:
    """Return the classes that have the name of their module, ignoring case and underscores, by method name."""
    classes = {}
    for package_name in _METHOD_PACKAGES:
        package = import_module(f".{package_name}", __package__)
        for module_info in pkgutil.iter_modules(package.__path__):
            module = import_module(f".{module_info.name}", package.__name__)
            for name, member in vars(module).items():
                if isinstance(member, type) and name.lower() == module_info.name.replace("_", ""):
                    classes[module_info.name.replace("_", "-")] = member
    return classes


def _serialize_option(option: Option) -> dict[str, Any]:
    """Return the fields of `option` that differ from their defaults, as JSON values."""
    values = {
        field.name: getattr(option, field.name)
        for field in fields(option)
        if getattr(option, field.name) != field.default
    }
    return values | {"kind": option.kind.__name__}


def format_catalog() -> str:
    """Generate the text of catalog.json from the classes of the built-in methods."""
    loop_options = get_declared_options(UpdateLoop)
    methods = {}
    for method_name, target in _discover_built_in_classes().items():
        info = describe_method(target)
        inherited_options = loop_options if info.is_objective else {}
        options = {
            name: _serialize_option(option)
            for name, option in info.options.items()
            if option != inherited_options.get(name)
        }
        module_name = target.__module__.removeprefix(f"{__package__}.")
        methods[method_name] = vars(info) | {"target": f"{module_name}:{target.__name__}", "options": options}
    catalog = {"loop": {name: _serialize_option(option) for name, option in loop_options.items()}, "methods": methods}
    return json.dumps(catalog, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    CATALOG_PATH.write_text(format_catalog(), encoding="utf-8")
