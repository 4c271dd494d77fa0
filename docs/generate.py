"""Write config/superpoint.yaml and docs/parameters.md from the settings. Run it after changing one."""

import json
from pathlib import Path

from superpoint_ros.settings.base import Setting
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.settings.matcher import MatcherSettings, RigSettings
from superpoint_ros.settings.nodes import MatcherNodeSettings, NodeSettings
from superpoint_ros.settings.odometry import OdometryNodeSettings, OdometrySettings

ROOT = Path(__file__).resolve().parents[1]
INTRODUCTION = """# Parameters

A setting has one name everywhere: `max_keypoints` as a ROS parameter, `Extractor(max_keypoints=500)` in Python, and
`--max-keypoints 500` on the command line, where `--params FILE` also reads a node's YAML file.

A *live* parameter may change while the node runs: the new plan is prepared aside and swapped in between frames. The
others change only while the node is unconfigured. An invalid value is rejected with a reason, and changes nothing.
"""
SECTIONS = {
    "superpoint_node and Extractor": ExtractorSettings.get_declarations(),
    "matcher_node and Matcher": [
        setting for group in (MatcherSettings, RigSettings, MatcherNodeSettings) for setting in group.get_declarations()
    ],
    "odometry_node and Odometry": OdometrySettings.get_declarations() + OdometryNodeSettings.get_declarations(),
    "All nodes": NodeSettings.get_declarations(),
}


def render_parameter_file() -> str:
    """Return the content of config/superpoint.yaml."""

    def format_entry(setting: Setting) -> str:
        choices = f"\n    # One of {setting.allowed}." if setting.choices else ""
        return f"    # {setting.help}{choices}\n    {setting.name}: {json.dumps(setting.default)}\n"

    nodes = zip(("/**/superpoint", "/**/matcher", "/**/odometry", "/**"), SECTIONS.values(), strict=True)
    sections = (f"\n{node}:\n  ros__parameters:\n{''.join(map(format_entry, settings))}" for node, settings in nodes)
    return "# Every parameter, at its default. Copy this file, and pass it as params_file.\n" + "".join(sections)


def render_reference_page() -> str:
    """Return the content of docs/parameters.md."""

    def format_row(s: Setting) -> str:
        return f"| `{s.name}` | `{json.dumps(s.default)}` | {s.allowed} | {'yes' if s.live else ''} | {s.help} |\n"

    header = "| Name | Default | Allowed | Live | Meaning |\n| --- | --- | --- | --- | --- |\n"
    return INTRODUCTION + "".join(
        f"\n## {title}\n\n{header}{''.join(map(format_row, rows))}" for title, rows in SECTIONS.items()
    )


FILES = {ROOT / "config/superpoint.yaml": render_parameter_file, ROOT / "docs/parameters.md": render_reference_page}

if __name__ == "__main__":
    for path, content in FILES.items():
        path.write_text(content(), encoding="utf-8")
