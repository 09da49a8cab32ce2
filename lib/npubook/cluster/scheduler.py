"""The dask scheduler of a cluster."""

import asyncio
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from distributed import Scheduler

from npubook.cluster.security import DASHBOARD_ADDRESS, create_security_config


def run_scheduler(address: str, tls: Path | None, on_ready: Callable[[str], None]) -> None:
    """Run a scheduler at `address` until it is stopped. `on_ready` receives the address once it is bound."""
    security, url = create_security_config(address, tls), urlsplit(address)

    async def main() -> None:
        options: dict[str, Any] = {"host": url.hostname, "port": url.port, "protocol": url.scheme, "security": security}
        # dask counts a lost worker against every job queued on it. Jobs run in child processes, so none is the cause.
        options["allowed_failures"] = sys.maxsize
        async with Scheduler(**options, dashboard=False, dashboard_address=DASHBOARD_ADDRESS) as scheduler:
            on_ready(scheduler.address)
            await scheduler.finished()

    asyncio.run(main())
