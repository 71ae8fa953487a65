"""What `smith_install` writes into an app."""

import json
import keyword
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from string import Template

from django.apps import apps
from django.core.management import CommandError


@dataclass(frozen=True)
class App:
    package: str
    label: str
    path: Path
    installed: bool


def find_app(name: str) -> App:
    """An installed app, a package of the project, or a new package beside manage.py."""
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split(".")):
        raise CommandError(f"{name!r} cannot name an app. Use letters, digits and underscores, such as assistant.")
    configs = [each for each in apps.get_app_configs() if name in (each.label, each.name)]
    if configs:
        app = App(configs[0].name, configs[0].label, Path(configs[0].path), installed=True)
    else:
        app = App(name, name.rpartition(".")[2], _directory(name), installed=False)
    libraries = {"site-packages", "dist-packages"} & set(app.path.parts)
    if libraries or app.package.partition(".")[0] in (*sys.stdlib_module_names, "django", "smith_django"):
        raise CommandError(f"{name!r} belongs to a library, and not to your project. Choose another name.")
    if not app.installed and app.label in apps.app_configs:
        raise CommandError(f"Another app has the label {app.label!r}. Choose another name.")
    return app


def _directory(name: str) -> Path:
    parent, _, last = name.rpartition(".")
    try:
        spec = find_spec(name)
    except ImportError:
        raise CommandError(f"There is no package {parent!r} to make {last!r} in. Create that first.") from None
    if spec is None:
        return _directory(parent) / last if parent else _project_root() / last
    if not spec.submodule_search_locations:
        raise CommandError(f"{name!r} is the name of a module, so it cannot be an app's. Choose another name.")
    return Path(next(iter(spec.submodule_search_locations)))


def _project_root() -> Path:
    script = Path(sys.argv[0]).resolve()
    return script.parent if script.name == "manage.py" else Path.cwd()


def write(app: App, model: str) -> Iterator[tuple[Path, bool]]:
    """Yield each file, and whether it has been written now. None that exists is touched."""
    if not app.path.exists():
        app.path.mkdir()
        yield _create(app.path / "__init__.py", "")
    if (app.path / "workflows").is_dir():  # a module beside it would hide it, or be hidden
        yield app.path / "workflows", False
        return
    names = {"package": app.package, "model": json.dumps(model, ensure_ascii=False)}
    yield _create(app.path / "workflows.py", _render("workflows.py", names))
    if is_scaffolded(app):
        tests = app.path / "tests" if (app.path / "tests" / "__init__.py").exists() else app.path
        yield _create(tests / "test_workflows.py", _render("test_workflows.py", names))


def is_scaffolded(app: App) -> bool:
    """Whether the app's workflows still have the names that the test and the printed commands use."""
    path = app.path / "workflows.py"
    source = path.read_bytes() if path.is_file() else b""
    return all(name in source for name in (b"class Answer(", b"class Assistant(", b"def count_words("))


def _render(name: str, names: dict[str, str]) -> str:
    return Template(resources.files(__name__).joinpath(f"{name}-tpl").read_text("utf-8")).substitute(names)


def _create(path: Path, text: str) -> tuple[Path, bool]:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return path, False
    return path, True
