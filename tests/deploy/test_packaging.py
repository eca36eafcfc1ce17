"""What the wheel holds, however it is built."""

import sys
import zipfile
from importlib.metadata import PathDistribution

import hatchling.build
from packaging.requirements import Requirement

from tests.deploy.builds import build, checkout, litter, run

APP = (
    "function_app.py",
    "functions/",
    "host.json",
    "local.settings.sample.json",
    "requirements.txt",
    "infra/",
    "azure.yaml",
    ".funcignore",
    "LICENSE",
)


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {
            name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name
        }


def described(wheel):
    [about] = [it for it in zipfile.Path(wheel).iterdir() if it.name.endswith(".dist-info")]
    it = PathDistribution(about)
    needs = set(map(Requirement, (need for need in it.requires if "extra ==" not in need)))
    scripts = [(point.group, point.name, point.value) for point in it.entry_points]
    return it.name, it.version.partition("+")[0], it.metadata["Requires-Python"], needs, scripts


def test_the_wheel_is_the_engine_and_a_clean_copy_of_the_app(tmp_path):
    source = tmp_path / "source"
    files = checkout(source)
    litter(source)
    expected = {name: (source / name).read_bytes() for name in files if name.startswith("convoy/")}
    expected |= {
        f"convoy/_app/{name}": (source / name).read_bytes()
        for name in files
        if name.startswith(APP)
    }
    assert "convoy/_app/function_app.py" in expected

    built = build(source, tmp_path / "direct", "--wheel")
    assert contents(built) == expected
    assert contents(build(source, tmp_path / "through-an-sdist")) == expected

    run(sys.executable, "-m", "convoy", "init", tmp_path / "app", cwd=source)
    [pinned] = (tmp_path / "app").glob("*.whl")
    assert contents(pinned) == expected
    assert described(pinned) == described(built)


def test_an_editable_install_copies_nothing(tmp_path, monkeypatch):
    checkout(tmp_path / "source")
    monkeypatch.chdir(tmp_path / "source")
    wheel = tmp_path / hatchling.build.build_editable(str(tmp_path))
    [(name, path)] = contents(wheel).items()
    assert name.endswith(".pth")
    assert path.decode().strip() == str(tmp_path / "source")
