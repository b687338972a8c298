"""The units, the Dockerfile and the scripts pass their linters."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.needs import REPOSITORY, fimbria_binary, loopback_only, tool
from support.product import fimbria

DEPLOY = REPOSITORY / "deploy"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", ["fimbria", "fimbria-worker"])
def test_a_unit_is_valid_and_hardened(name, tmp_path):
    text = (DEPLOY / "debian" / f"{name}.service").read_text()
    (tmp_path / f"{name}.service").write_text(
        text.replace("/usr/bin/fimbria", str(fimbria_binary()))
    )
    (drop_ins := tmp_path / f"{name}.service.d").mkdir()
    shutil.copy(DEPLOY / "debian" / "hardening.conf", drop_ins)
    analyse, unit = tool("systemd-analyze", "systemd"), tmp_path / f"{name}.service"
    assert run(analyse, "verify", "--man=no", "--recursive-errors=no", unit) == ""
    # In tenths. A unit with no hardening has 96.
    run(analyse, "security", "--offline=yes", "--threshold=25", unit)


def test_the_dockerfile():
    loopback_only()
    linter = Path(sys.executable).with_name("tally")
    # It takes the last stage for the only target.
    options = ["--slow-checks=off", "--fail-level=warning", "--ignore=tally/no-unreachable-stages"]
    run(linter, "lint", *options, "--hide-source", DEPLOY / "containers" / "Dockerfile")


def test_the_shell_scripts():
    files = [path for path in DEPLOY.rglob("*") if path.is_file()]
    scripts = [path for path in files if re.match(rb"#!.*sh\n", path.read_bytes())]
    run(tool("shellcheck", "shellcheck"), "--external-sources", *scripts, cwd=REPOSITORY)


def test_each_command_has_a_manual_page_and_completes(tmp_path):
    commands = set(re.findall(r"^  ([a-z]+)  ", fimbria("--help").stdout, re.M))
    assert fimbria("manual", tmp_path).returncode == 0
    assert all((tmp_path / f"fimbria-{it}.1").exists() for it in commands - {"help"})
    ask = (
        'COMP_WORDS=(fimbria ""); COMP_CWORD=1; _fimbria fimbria "" fimbria; echo "${COMPREPLY[@]}"'
    )
    offered = run("bash", input=fimbria("completions", "bash").stdout + ask).split()
    assert {word for word in offered if not word.startswith("-")} == commands > {"serve", "backup"}
