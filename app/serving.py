"""How this dashboard was started. The launcher tells its server through the environment."""

import json
import os
from dataclasses import asdict, dataclass

VARIABLE = "PROBESCOPE_SERVING"
UPLOAD_MEGABYTES = 20  # of one file, as it is sent


@dataclass(frozen=True)
class Serving:
    live: bool = True  # the pages that run the model are on
    shared: bool = False  # visitors may be strangers
    example: bool = False  # the example run is shown beside the served runs
    trusted_model: str | None = None  # the one model whose own code may run
    uploads: bool = True  # visitors may audit files of their own

    def json(self) -> str:
        return json.dumps(asdict(self))


def serving() -> Serving:
    """In the server's process: what the launcher was told."""
    return Serving(**json.loads(os.environ.get(VARIABLE, "{}")))


def for_owner(text: str, otherwise: str = "") -> str:
    """`text` is for whoever has the terminal, which the visitor of a shared dashboard has not."""
    return otherwise if serving().shared else text
