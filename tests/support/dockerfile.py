"""Carries out a Dockerfile's steps on this machine, with its folders moved under one root."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

_FOLDERS = re.compile(r"(?<![\w/])(?=/opt/probescope|/results)")


@dataclass
class Image:
    root: Path
    port: int
    environment: dict = field(default_factory=dict)
    user: int = 0
    commands: dict = field(default_factory=dict)  # ENTRYPOINT, CMD and HEALTHCHECK

    def start(self, command, **options):
        """As the image's user, who is whoever runs this unless that is root."""
        return subprocess.Popen(
            command,
            env=self.environment,
            cwd=self.root,
            text=True,
            **as_user(self.user),
            **options,
        )

    def run(self, command):
        with self.start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            output = process.communicate()[0]
        return process.returncode, output


def build(checkout, target, root, port):
    """The stages up to `target`. The server's address becomes loopback, at `port`."""
    context = _context(checkout, root / "context")
    (root / "home").mkdir(mode=0)  # The viewer must not even need to read one.
    image = Image(root, port, {"PATH": os.defpath, "HOME": str(root / "home"), "LANG": "C.UTF-8"})
    python, stage = shared_python(), None
    text = (checkout / "Dockerfile").read_text().replace("\\\n", " ")
    text = text.replace("8501", str(port)).replace("0.0.0.0", "127.0.0.1")
    for line in _FOLDERS.sub(str(root), text).splitlines():
        instruction, _, rest = line.partition(" ")
        match instruction, rest.split():
            case "FROM", _ if stage == target:
                break
            case "FROM", [_, "AS", name]:
                stage = name
            case "COPY", [origin, source, destination] if origin.startswith("--from="):
                assert source == destination  # The stages share the root here.
            case "COPY", [source, destination]:
                Path(destination).parent.mkdir(parents=True, exist_ok=True)
                copy = shutil.copytree if (context / source).is_dir() else shutil.copy
                copy(context / source, destination)
            case "RUN", _:
                script = f'umask 022; python() {{ {shlex.quote(python)} "$@"; }}; {rest}'
                subprocess.run(["sh", "-c", script], check=True, cwd=root)
            case "ENV", [setting]:
                name, value = setting.split("=", 1)
                image.environment[name] = value.replace("$PATH", image.environment["PATH"])
            case "USER", [user]:
                image.user = int(user.partition(":")[0])
            case "ENTRYPOINT" | "CMD" | "HEALTHCHECK", _:
                image.commands[instruction] = json.loads(rest[rest.index("[") :])
            case "" | "#" | "EXPOSE", _:
                pass
            case _:
                raise NotImplementedError(line)
    shutil.rmtree(context)
    return image


def _context(checkout, folder):
    """What .dockerignore lets through. It ignores everything, then names what it wants."""
    everything, *rules = (checkout / ".dockerignore").read_text().split()
    assert everything == "*"
    folder.mkdir()
    for rule in rules:
        for path in checkout.glob(rule[1:]) if rule.startswith("!") else ():
            if path.is_dir():
                shutil.copytree(path, folder / path.name, symlinks=True)
            else:
                shutil.copy(path, folder)
        for path in () if rule.startswith("!") else list(folder.glob(rule)):
            path.unlink() if path.is_symlink() else shutil.rmtree(path)
    return folder


def shared_python():
    """One that another user can run: root's own may lie in its closed home folder."""
    check = ["-c", "import sys, ensurepip; assert sys.version_info >= (3, 11)"]
    for python in (os.path.realpath(sys.executable), shutil.which("python3", path=os.defpath)):
        command = ["sh", "-c", shlex.join([str(python), *check])]
        if subprocess.run(command, capture_output=True, **as_user(65534)).returncode == 0:
            return python
    raise RuntimeError("No Python from 3.11 on is open to other users. Install python3-venv.")


def as_user(user):
    return {"user": user, "group": user, "extra_groups": []} if os.geteuid() == 0 else {}
