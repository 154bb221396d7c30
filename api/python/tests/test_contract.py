"""A field that the contract lacks would be read as zero for ever, so the names are checked against it."""

import dataclasses
import re
import typing
import unittest

from case import ROOT

import ruche
from ruche import _records
from ruche._children import CallOptions
from ruche._messages import SendOptions
from ruche._operations import Meta

PROTO = "".join(path.read_text(encoding="utf-8") for path in (ROOT.parent / "ruche/v1").glob("*.proto"))


def declared(name: str) -> set[str]:
    (body,) = re.findall(rf"^(?:message|enum) {name} {{(.*?)^}}", PROTO, re.DOTALL | re.MULTILINE)
    return set(re.findall(r"(\w+) = \d+;", body))


def fields(kind: typing.Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind)}


class ContractTest(unittest.TestCase):
    def test_records_have_the_contracts_fields(self) -> None:
        added = {"Claim": {"exclusive", "shared"}}
        for name, kind in (vars(_records) | {"Schedule": ruche.Schedule}).items():
            if dataclasses.is_dataclass(kind):
                with self.subTest(name):
                    extra = fields(kind) - declared("SendResponse" if name == "Sent" else name)
                    self.assertEqual(extra, added.get(name, set()))

    def test_enums_have_the_contracts_values(self) -> None:
        for name in ("DeliveryState", "Outcome", "ConflictKind", "EventType", "JobOutcome", "AfterPolicy", "Overlap"):
            prefix = re.sub(r"(?<=.)(?=[A-Z])", "_", name)
            values = {f"{prefix}_{value}".upper() for value in ("unspecified", *typing.get_args(vars(_records)[name]))}
            self.assertEqual(values, declared(name))

    def test_send_has_every_option(self) -> None:
        self.assertEqual(fields(ruche.Send), declared("SendRequest") - {"meta"})
        self.assertEqual(SendOptions.__optional_keys__ - Meta.__optional_keys__, fields(ruche.Send) - {"to", "body"})
        self.assertEqual(CallOptions.__optional_keys__ - fields(ruche.Send), {"name"})
