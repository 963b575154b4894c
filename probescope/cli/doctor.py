"""`probescope doctor`."""

import textwrap
from typing import Annotated

import typer

from probescope.cli.options import Device, DeviceMap, Dtype, Revision, TrustOwnCode
from probescope.cli.terminal import AsJson, print_json, progress_bar
from probescope.wording import printable


def doctor(
    model: Annotated[
        str, typer.Argument(help="A model or a LoRA adapter: a Hugging Face name or a folder.")
    ],
    revision: Revision = None,
    device: Device = None,
    device_map: DeviceMap = None,
    dtype: Dtype = None,
    trust_remote_code: TrustOwnCode = False,
    as_json: AsJson = False,
) -> None:
    """Try a model before a run: its prompts, Yes/No answers, batching, speed and memory."""
    from probescope.pipelines.core.progress import Progress
    from probescope.pipelines.services.doctor import diagnose

    given = {"revision": revision, "device": device, "device_map": device_map, "dtype": dtype}
    settings = {"model": model} | {key: value for key, value in given.items() if value is not None}
    with progress_bar() as listen:
        found = diagnose(settings, Progress(listen), trust_remote_code=trust_remote_code)
    if as_json:
        print_json(found)
        return
    print(found.model + (f", merged into {found.base}" if found.base else ""))
    print(f"Revision {found.revision}")
    print(f"{found.n_layers} layers of {found.hidden_size}, in {found.dtype} on {found.device}")
    for prompt in found.prompts:
        read = f", read at {prompt.read!r}" if prompt.read is not None else ""
        print(f"\n{prompt.name.capitalize()} ({prompt.n_tokens} tokens{read})")
        for line in prompt.text.splitlines(keepends=True):
            print(f"  | {printable(line)}")
    print()
    for name, check in found.checks.items():
        title = name.replace("yes_no", "Yes/No").replace("_", " ")
        text = f"{check.verdict:<8} {title[0].upper()}{title[1:]}: {check.finding}"
        print(textwrap.fill(text, 100, subsequent_indent=" " * 9, break_on_hyphens=False))
