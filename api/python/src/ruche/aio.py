"""The asyncio client for Ruche.

Client has the methods of ruche.Client. Await them, or use async for on those that yield. Records, steps and errors are
those of the ruche package. Only the names in __all__ are promised.
"""

from ._aio_client import Client
from ._aio_lease import Holding, Lease
from ._aio_streams import Download
from ._aio_task import Task

__all__ = ["Client", "Download", "Holding", "Lease", "Task"]
