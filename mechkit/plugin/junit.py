"""JUnit XML: a claim's values where its family has room for them, and a failure for all else that is red."""

import pytest
from _pytest.junitxml import xml_key

from mechkit.progress import printable
from mechkit.verdicts.records import Result


def properties(result: Result) -> list[tuple[str, object]]:
    named = {"claim": result.id, "subject": result.subject, "verdict": result.verdict}
    return [*named.items(), ("value", result.value), ("rule", result.rule)]


def has_room_in_cases(config: pytest.Config) -> bool:
    """xunit2, pytest's default, allows properties only on the suite."""
    return not config.getoption("xmlpath", None) or config.getini("junit_family") != "xunit2"


def add_values(config: pytest.Config, report: pytest.TestReport, result: Result) -> None:
    """Where a case can have no properties: as the suite's, and as the case's output."""
    if (xml := config.stash.get(xml_key, None)) and not has_room_in_cases(config):
        for name, value in properties(result)[2:]:
            xml.add_global_property(printable(f"{result.id} on {result.subject}: {name}"), value)
        text = "\n".join(printable(f"{name}: {value}") for name, value in properties(result))
        xml.node_reporter(report)._write_content(report, text, "system-out")


def add_failure(config: pytest.Config, name: str, text: str) -> None:
    """For what turns the run red and is no test's outcome, such as a claim that has vanished."""
    if xml := config.stash.get(xml_key, None):
        name = printable(name).replace("::", ": ")
        place = f"mechkit::{name}", ("mechkit", None, name)
        xml.pytest_runtest_logreport(pytest.TestReport(*place, {}, "failed", printable(text), "call"))
        xml.pytest_runtest_logreport(pytest.TestReport(*place, {}, "passed", None, "teardown"))


def record_stop(config: pytest.Config, text: str) -> None:
    """Of a run that ends badly with nothing red in the XML, as when it is interrupted."""
    if (xml := config.stash.get(xml_key, None)) and not (xml.stats["failure"] or xml.stats["error"]):
        add_failure(config, "the run", text)


def record_refusal(config: pytest.Config, text: str) -> None:
    """Before a session starts pytest writes no XML, and an earlier run's would stay."""
    if xml := config.stash.get(xml_key, None):
        xml.pytest_sessionstart()
        record_stop(config, text)
        xml.pytest_sessionfinish()
