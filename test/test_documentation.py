"""The manual's examples run, and every name that a release has documented still exists."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import superpoint_ros
from superpoint_ros import core, images
from superpoint_ros.cli.main import app
from superpoint_ros.core import params
from superpoint_ros.models.downloads import PUBLISHED
from superpoint_ros.models.registry import find_model
from superpoint_ros.models.session import PROVIDERS
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.groups import GROUPS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
PYTHON_EXAMPLE = re.compile(r"(?<!<!-- not executed -->\n)```python\n(.*?)```", re.DOTALL)

# The names of release 0.2.0.
PACKAGE_NAMES = "Camera Extractor Features Matcher StereoMatcher read_cloud read_features"
CORE_NAMES = """SERIAL ChannelsFirst Context Contiguous CoreError DescriptorGrid ErrorCode Executable Features
    HostServices MlaCBlocked MlaTiled Params Plan Profile Quantization Request Strided Target TensorSpec
    allocate_outputs check_inference create_context decode execute make_executable output_specs services_from"""
EXTRACTOR_SETTINGS = """model profile max_keypoints detection_threshold nms_radius nms_refinement_rounds border_margin
    mask spread_grid max_size subpixel descriptor_type threads provider descriptor_grid input_max"""
MATCHER_SETTINGS = "ratio max_error max_missed image_geometry"
NODE_SETTINGS = """baseline right_from_left autostart stereo stereo_tolerance reliability lossless queue_size
    silence_timeout"""
SHARED_FLAGS = f"output o topic camera force params {EXTRACTOR_SETTINGS} {MATCHER_SETTINGS}"
COMMAND_FLAGS = {
    "extract": f"tracks copy_topics fps {SHARED_FLAGS}",
    "eval": f"compare c ground_truth body_from_camera {SHARED_FLAGS}",
    "show": f"draw start fps {SHARED_FLAGS}",
    "bench": f"topic size sweep original core extract node json params {EXTRACTOR_SETTINGS}",
    "demo": "topic",
    "doctor": "",
    "train": "output o model images steps pairs seed topic threads force",
    "compress": "images output o minutes widths speed_up stages student topic threads force",
    "models list": "",
    "models describe": "size",
    "models import": "output o force",
    "models download": "accept_licence mirror",
}


def get_flags(words):
    """Return the flags of the command that `words` begins with."""
    command = typer.main.get_command(app)
    for word in words:
        if not hasattr(command, "commands") or word.startswith(("-", "#")):
            break
        command = command.commands[word]
    return {"--help", *(flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts))}


@pytest.mark.parametrize("page", [p for p, text in PAGES.items() if PYTHON_EXAMPLE.search(text)], ids=lambda p: p.name)
def test_the_python_examples_run(page, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"image": frames[0]}
    for example in PYTHON_EXAMPLE.findall(PAGES[page]):
        exec(example, names)
    assert all(len(names[name]) > 50 for name in ("features", "tracks") if name in names)


def test_the_command_examples_use_existing_commands_and_flags():
    blocks = [block for text in PAGES.values() for block in re.findall(r"```bash\n(.*?)```", text, re.DOTALL)]
    lines = re.findall(r"^superpoint (.*)", "".join(blocks).replace("\\\n", " "), re.MULTILINE)
    assert len(lines) > 5
    for line in lines:
        words = shlex.split(line, comments=True)
        assert {word.split("=")[0] for word in words if re.match("--?[a-z]", word)} <= get_flags(words), line


def test_the_links_between_pages_resolve():
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_released_flags_exist(command):
    expected = {("--" if len(name) > 1 else "-") + name.replace("_", "-") for name in COMMAND_FLAGS[command].split()}
    assert expected <= get_flags(command.split())


def test_released_names_exist():
    assert all(callable(getattr(superpoint_ros, name)) for name in PACKAGE_NAMES.split())
    assert set(CORE_NAMES.split()) <= set(core.__all__)
    settings = {name for group in GROUPS for name in group.get_names()}
    assert set(f"{EXTRACTOR_SETTINGS} {MATCHER_SETTINGS} {NODE_SETTINGS}".split()) <= settings
    assert all(find_model(name).is_file() for name in ("default", "tiny", "base-v1", "base-v2"))
    assert {"magicleap", "rpautrat"} <= PUBLISHED.keys()
    assert all((ROOT / f"launch/{name}.launch.py").is_file() for name in ("superpoint", "stereo", "replay"))


def test_the_settings_offer_the_choices_and_limits_of_the_code():
    settings = {setting.name: setting for setting in ExtractorSettings.get_declarations()}
    assert set(settings["profile"].choices) == {profile.value for profile in core.Profile}
    assert set(settings["descriptor_grid"].choices) == {"auto", *(grid.value for grid in core.DescriptorGrid)}
    assert set(settings["provider"].choices) == PROVIDERS.keys()
    assert settings["nms_refinement_rounds"].limits[1] == params.MAX_REFINEMENT_ROUNDS
    assert settings["spread_grid"].limits[1] == params.MAX_SPREAD_CELLS
    maxima = {settings[name].limits[1] for name in ("nms_radius", "border_margin", "max_size")}
    assert maxima == {params.MAX_SIDE} == {images.MAX_SIDE}
