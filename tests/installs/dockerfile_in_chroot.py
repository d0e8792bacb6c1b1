"""Run the CPU image's steps and its demo without Docker, each stage in a clean Debian root.

Needs root and debootstrap. The roots share this machine's name resolution and certificates.
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[2]
BASE, SUITE = "debian:bookworm-slim", "bookworm"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
ENTER = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$@"'


def copy(source, target):
    """As COPY does: a folder's contents, or a file."""
    (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-aT", source, target], check=True)


class Stage:
    def __init__(self, clean, root):
        self.root, self.user, self.folder = root, "root", "/"
        self.env = dict(PATH="/usr/sbin:/usr/bin:/sbin:/bin", HOME="/root", PIP_CERT="/host.crt")
        copy(clean, root)
        for file in ("/etc/hosts", "/etc/resolv.conf"):
            shutil.copy(file, root / file[1:])
        shutil.copy(CERTIFICATES, root / "host.crt")

    def run(self, command):
        env = [f"{name}={value}" for name, value in self.env.items()]
        inside = [f"--userspec={self.user}", self.root, "env", "-i", "-C", self.folder, *env]
        enter = ["unshare", "--mount", "sh", "-c", ENTER, self.root]
        subprocess.run([*enter, *inside, *command], check=True)


def make_context(context):
    """The committed files that .dockerignore lets through."""
    wanted = [line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"]
    context.mkdir()
    archive = subprocess.check_output(["git", "archive", "HEAD", *wanted], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", context], input=archive, check=True)


def main(work):
    make_context(work / "context")
    subprocess.run(["debootstrap", "--variant=minbase", SUITE, work / "clean"], check=True)
    lines = (ROOT / "docker/Dockerfile").read_text().replace("\\\n", "").splitlines()
    stage, env = None, {}
    for word, text in (line.split(" ", 1) for line in lines if line and line[0] != "#"):
        print(f"==> {word} {text}", flush=True)
        parts = shlex.split(Template(text).safe_substitute(env))
        match word:
            case "FROM":
                assert parts[0] == BASE, parts
                stage = Stage(work / "clean", work / (parts[2] if parts[1:] else "last"))
                env = stage.env = stage.env | {k: v for k, v in env.items() if k.endswith("_BASE")}
            case "ARG" | "ENV":
                env.update(part.split("=", 1) for part in parts)
            case "RUN":
                stage.run(["sh", "-c", text])
            case "COPY":
                *origin, source, target = parts
                source = (
                    work / (origin[0].split("=")[1] if origin else "context") / source.lstrip("/")
                )
                target += source.name if target.endswith("/") and source.is_file() else ""
                copy(source, stage.root / target[1:])
            case "USER":
                stage.user = parts[0]
            case "WORKDIR":
                stage.folder = parts[0]
            case "CMD":
                stage.run(["sh", "-c", 'test "$(id -u)" != 0 && ! command -v c++'])
                stage.run(json.loads(text))
            case _:
                raise ValueError(f"{word} is not understood here.")


if __name__ == "__main__":
    start = time.monotonic()
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
    print(f"The CPU image's steps and its demo passed in {time.monotonic() - start:.0f} s")
