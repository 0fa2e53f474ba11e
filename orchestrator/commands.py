"""Shell commands for messages, formatted so that they run as printed."""

import shlex
import shutil
import sys
import sysconfig
from importlib.metadata import requires
from pathlib import Path


def format_program(name: str) -> str:
    """Return `name` if PATH resolves it to this environment's script, and otherwise the script's quoted path."""
    script_path = Path(sysconfig.get_path("scripts"), name)
    resolved_path = shutil.which(name)
    if not script_path.exists() or (resolved_path and script_path.samefile(resolved_path)):
        return name
    return shlex.quote(str(script_path))


def format_command(program: str, *arguments: object) -> str:
    """Return the command line that runs this environment's `program` with quoted `arguments`."""
    return f"{format_program(program)} {shlex.join(map(str, arguments))}"


def format_install_command(*arguments: str) -> str:
    """Return a `pip install` command for this environment, which has no pip if uv has created it."""
    if Path(sysconfig.get_path("scripts"), "pip").exists():
        return format_command("pip", "install", *arguments)
    return format_command("uv", "pip", "install", "--python", sys.executable, *arguments)


def format_extra_command(extra: str) -> str:
    """Return the command that installs an extra. It names the packages, so it needs no clone of paretotta."""
    entries = (requirement.partition("; ") for requirement in requires("paretotta") or [])
    install = format_install_command(*(package for package, _, marker in entries if marker == f'extra == "{extra}"'))
    if extra == "robustbench":
        # Its own requirements would downgrade timm to a version that cannot use the current hub client.
        return f"{install} && {format_install_command('--no-deps', 'robustbench==1.1.1')}"
    return install
