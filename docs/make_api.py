"""Write docs/reference/api.md from the docstrings. Run it with `make docs`."""

import importlib
import re
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/api.md"
MODULES = ["fusion", "fusion.classify", "workers"]
RELATED = "Related types"
HEADER = """\
# Python API

`make docs` writes this page from the first paragraph of each docstring. Python's `help()` has the
rest, with the types. See also [examples](../python.md), the fields of [settings](config.md), and
those of [reports and results](reports.md).
"""
SETTINGS = ("fusion.settings.", "workers.config.", "Settings")
"""Parts of the paths of the classes whose fields the config's pages explain."""
SPECIAL_METHODS = {"__and__", "__or__", "__getitem__", "__contains__", "__iter__", "__len__"}


def sections() -> dict[str, dict[str, griffe.Object]]:
    """Each module's `__all__`, and then every other class that their signatures lead to."""
    loader = griffe.GriffeLoader(search_paths=[ROOT], allow_inspection=False)
    loader.load("fusion")
    loader.load("workers")
    loaded = loader.modules_collection
    found = {
        module: {
            f"{module}.{name}": _target(loaded[f"{module}.{name}"])
            for name in importlib.import_module(module).__all__
        }
        for module in MODULES
    }
    related = {}
    queue = [item for section in found.values() for item in section.values()]
    for item in queue:
        for path in _types_used(item):
            if path.startswith(("fusion.", "workers.")):
                used = _target(loaded[path])
                if used.is_class and used not in queue:
                    related[used.name] = used
                    queue.append(used)
    return found | {RELATED: dict(sorted(related.items()))}


def members(item: griffe.Object) -> list[griffe.Object]:
    """A class's public fields, properties and methods, with those that it inherits from ours."""
    if not item.is_class:
        return []
    return [member for member in map(_target, item.all_members.values()) if _is_public(member)]


def undocumented() -> list[str]:
    """The names with no docstring. A field needs none, since its name and type often say it all."""
    items = [item for section in sections().values() for item in section.values()]
    methods = [m for item in items for m in members(item) if m.is_function or _is_property(m)]
    return sorted({part.path for part in items + methods if not part.docstring})


def render() -> str:
    blocks = [HEADER.rstrip()]
    shown: dict[str, str] = {}
    for title, section in sections().items():
        entries = [
            _entry(item, shown)
            for item in section.values()
            if title != RELATED or not _is_settings(item)
        ]
        blocks += [f"## {title}" if title == RELATED else f"## `{title}`", "\n".join(entries)]
    return "\n\n".join(blocks) + "\n"


def _target(item: griffe.Object | griffe.Alias) -> griffe.Object:
    return item.final_target if item.is_alias else item


def _is_public(member: griffe.Object) -> bool:
    if member.name in SPECIAL_METHODS:
        return member.is_function  # not `__iter__ = None`
    return not member.name.startswith("_") and member.name != "model_config"  # that is pydantic's


def _is_property(member: griffe.Object) -> bool:
    return "property" in member.labels


def _type_of(item: griffe.Object) -> griffe.Expr | str | None:
    """Its annotation, without what `Annotated` adds."""
    annotation = getattr(item, "annotation", None)
    if isinstance(annotation, griffe.ExprSubscript) and annotation.canonical_name == "Annotated":
        return annotation.slice.elements[0]
    return annotation


def _types_used(item: griffe.Object) -> Iterator[str]:
    for part in (item, *members(item)):
        annotations = [parameter.annotation for parameter in getattr(part, "parameters", ())]
        for annotation in (*annotations, _type_of(part)):
            if isinstance(annotation, griffe.Expr):
                names = annotation.iterate(flat=True)
                yield from (n.canonical_path for n in names if isinstance(n, griffe.ExprName))


def _is_settings(item: griffe.Object) -> bool:
    return any(part in item.path for part in SETTINGS)


def _entry(item: griffe.Object, shown: dict[str, str]) -> str:
    """A name, with its attributes and methods. `shown` has the owner of each that came before."""
    if item.path in shown:
        return f"- `{item.name}`: as above."
    shown[item.path] = item.name
    lines = [f"- {_summary(item)}"]
    parts = [] if _is_settings(item) else members(item)
    if attributes := [f"`{part.name}`" for part in parts if not part.is_function]:
        lines.append(f"  Attributes: {', '.join(attributes)}.")
    # A method whose docstring only points to another class's is listed there.
    methods = [m for m in parts if m.is_function and not _first_paragraph(m).startswith("See ")]
    if owners := sorted({shown[method.path] for method in methods if method.path in shown}):
        lines.append(f"  It has the methods of `{owners[0]}`.")
    for method in methods:
        if shown.setdefault(method.path, item.name) == item.name:
            lines.append(f"  - {_summary(method)}")
    return "\n".join(lines)


def _summary(item: griffe.Object) -> str:
    """Its name, its parameters and the start of its docstring."""
    parameters = [p for p in getattr(item, "parameters", ()) if p.name not in ("self", "cls")]
    texts = list(map(_parameter, parameters))
    kinds = [parameter.kind for parameter in parameters]
    if griffe.ParameterKind.keyword_only in kinds:
        texts.insert(kinds.index(griffe.ParameterKind.keyword_only), "*")
    call = f"({', '.join(texts)})" if texts or item.is_function else ""
    return f"`{item.name}{call}`: {_first_paragraph(item)}"


def _parameter(parameter: griffe.Parameter) -> str:
    if parameter.kind is griffe.ParameterKind.var_keyword:
        return f"**{parameter.name}"
    return f"{parameter.name}={parameter.default}" if parameter.default else parameter.name


def _first_paragraph(item: griffe.Object) -> str:
    return re.sub(r"\s+", " ", item.docstring.value.partition("\n\n")[0]) if item.docstring else ""


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
