"""The two clients must have the same methods, with the same parameters."""

import dataclasses
import inspect
import unittest
from typing import Any

import nodes  # noqa: F401 - it puts this tree first on the path

import ruche
import ruche.aio


def public_names(kind: type) -> set[str]:
    names = set(dir(kind))
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return {name for name in names if not name.startswith("_")}


def parameters(method: Any) -> list[tuple[object, ...]]:
    return [(each.name, each.kind, each.default) for each in inspect.signature(method).parameters.values()]


class SurfaceTest(unittest.TestCase):
    def test_neither_client_has_a_method_that_the_other_lacks(self) -> None:
        for name in ("Client", "Task", "Lease", "Holding"):
            blocking, aio = getattr(ruche, name), getattr(ruche.aio, name)
            self.assertEqual(public_names(blocking), public_names(aio))
            for method in filter(
                lambda each: inspect.isfunction(getattr(blocking, each, None)), public_names(blocking)
            ):
                with self.subTest(f"{name}.{method}"):
                    self.assertEqual(parameters(getattr(blocking, method)), parameters(getattr(aio, method)))
                    self.assertTrue(getattr(aio, method).__doc__)
        self.assertEqual(parameters(ruche.Client), parameters(ruche.aio.Client))

    def test_a_method_that_yields_is_not_awaited(self) -> None:
        """Otherwise the event loop would be given a blocking iterator or file."""
        for name in public_names(ruche.Client) - {"watch"}:
            returned = str(inspect.signature(getattr(ruche.Client, name)).return_annotation)
            with self.subTest(name):
                streams = "Iterator" in returned or "BinaryIO" in returned
                self.assertEqual(inspect.iscoroutinefunction(getattr(ruche.aio.Client, name)), not streams)


async def types_reach_the_type_checker(client: ruche.aio.Client) -> int:
    """mypy fails if one of these mistakes stops being an error."""
    await client.send("queue:q", priority="high")  # type: ignore[arg-type]
    await client.put("key", "value")  # type: ignore[call-arg]
    async for result in client.results("job"):
        return result.delivery.result  # type: ignore[return-value]
    return await client.get("key")  # type: ignore[return-value]
