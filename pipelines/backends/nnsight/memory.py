"""How much memory a loaded model takes."""

from dataclasses import dataclass

import psutil
import torch


@dataclass(frozen=True)
class MemoryUse:
    device: str
    used_bytes: int
    total_bytes: int


def memory_use() -> list[MemoryUse]:
    """What the process holds on the host now, and the most that it has held on each GPU."""
    uses = [MemoryUse("cpu", psutil.Process().memory_info().rss, psutil.virtual_memory().total)]
    for number in range(torch.cuda.device_count()):
        if used := torch.cuda.max_memory_allocated(number):
            total = torch.cuda.get_device_properties(number).total_memory
            uses.append(MemoryUse(f"cuda:{number}", used, total))
    if torch.backends.mps.is_available():
        used, total = torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory()
        uses.append(MemoryUse("mps", used, total))
    return uses
