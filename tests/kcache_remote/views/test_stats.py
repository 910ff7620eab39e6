"""A host's statistics as tables, metrics and a page."""

import json
import shutil
import time
from html.parser import HTMLParser

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from kcache_remote import KcacheError
from kcache_remote._cli import app
from kcache_remote._events.counts import Series
from kcache_remote._events.fleet_sender import FleetSender
from kcache_remote._events.journal import RUNS_KEPT, Event, Journal, Outcome, new_run, runs
from kcache_remote._views.charts import charts

NAME = '</td><script>alert(1)</script>"} 1\n[bold]\x1b[2J'


@pytest.fixture
def kcache(tmp_path):
    def kcache(*arguments):
        result = CliRunner().invoke(
            app, list(map(str, arguments)), env={"KCACHE_DIR": str(tmp_path)}
        )
        assert result.exit_code == 0, result.exception
        return result.stdout

    return kcache


@pytest.fixture
def record(tmp_path):
    def record(*events):
        journal = Journal(tmp_path, new_run())
        for event in events:
            journal.record(event)
        return journal

    return record


def hit(tier="s3", **more):
    return Event(Outcome.HIT, "fx-graph", tier=tier, **more)


def compiled(kind, function, seconds):
    return Event(Outcome.COMPILE, kind, function=function, compile_seconds=seconds)


def metric(text, name):
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {tuple(s.labels.values()): s.value for s in samples if s.name == name}


def test_a_run_is_chosen_by_name_and_events_by_age(kcache, record):
    record(hit(time=time.time() - 7200))
    record(hit("local"), hit("local"), hit(), Event(Outcome.BYPASS, "fx-graph", reason="why"))
    first, _ = json.loads(kcache("runs", "--json"))
    assert first["run"] in kcache("runs")
    assert json.loads(kcache("stats", "--run", first["run"], "--json"))["hits"] == {"s3": 1}
    recent = json.loads(kcache("stats", "--since", "1h", "--json"))
    assert (recent["runs"], recent["hit_rate"]) == (1, 0.75)
    assert recent["hit_rate_by_tier"] == {"local": 0.5, "s3": 0.25}


def test_a_function_s_cost_is_not_counted_again_for_its_kernels(kcache, record):
    record(
        compiled("fx-graph", "f", 5), compiled("cpp-kernel", "f", 4), compiled("fx-graph", "g", 7)
    )
    record(compiled("fx-graph", "f", 5))
    costliest = json.loads(kcache("stats", "--json"))["costliest_misses"]
    assert [tuple(each.values()) for each in costliest] == [
        ("f", "fx-graph", 2, 10),
        ("g", "fx-graph", 1, 7),
    ]


def test_counters_count_each_event_once_and_outlive_their_runs(kcache, record, tmp_path):
    def hits():
        kcache("metrics", "--output", path := tmp_path / "textfiles" / "kcache.prom")
        return metric(path.read_text(), "kcache_hits_total")["fx-graph", "s3"]

    journal = record(hit())
    assert (hits(), hits()) == (1, 1)
    line = json.dumps(vars(hit())) + "\n"
    journal.append("1.jsonl", line[:20])  # still being written
    assert hits() == 1
    journal.append("1.jsonl", line[20:])
    assert hits() == 2
    shutil.rmtree(runs(tmp_path)[0])
    record(hit())
    assert hits() == 3
    assert metric(kcache("metrics"), "kcache_runs_total") == {(): 2}


def test_a_text_file_says_when_the_counts_cannot_be_read(kcache, tmp_path):
    kcache("metrics", "--output", path := tmp_path / "kcache.prom")
    assert metric(path.read_text(), "kcache_up") == {(): 1}
    (tmp_path / "metrics-1.json").mkdir()
    with pytest.raises(AssertionError, match="Is a directory"):
        kcache("metrics", "--output", path)
    assert metric(path.read_text(), "kcache_up") == {(): 0}


def test_a_file_name_that_is_not_utf8_fails_no_command(kcache, record, tmp_path):
    record(compiled("fx-graph", "f (caf\udce9.py:1)", 1))
    for command in ("stats", "metrics"):
        assert "udce9.py" in kcache(command)
    kcache("report", tmp_path / "page.html")


def test_a_host_that_never_reports_keeps_no_more_flags_than_runs(tmp_path):
    for _ in range(RUNS_KEPT + 5):
        run = tmp_path / "runs" / new_run()
        FleetSender("fleet", run, redis=None, background=None)._leave_flag()
    marks = [mark.name for mark in (tmp_path / "unreported" / "fleet").iterdir()]
    assert (len(marks), run.name in marks) == (RUNS_KEPT + 1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    {
        "stats --fleet": "Set KCACHE_REDIS_URL",
        "stats --last --fleet": "Choose one",
        "report --since soon": "'soon' is not",
        "report no/such.html": "cannot write no/such.html",
        "explain --run zz": "`kcache runs` lists them",
        "explain zz": "no run on this host missed a key",
        "metrics --output /dev/null/kcache.prom": "cannot write /dev/null/kcache.prom",
        "metrics --listen http://a": "is not an address",
    }.items(),
)
def test_the_commands_name_what_is_wrong(record, tmp_path, key_path, arguments, message):
    record(hit())
    paths = {"KCACHE_DIR": tmp_path, "KCACHE_URL": tmp_path, "KCACHE_SIGNING_KEY": key_path}
    variables = {name: str(path) for name, path in paths.items()}
    error = CliRunner().invoke(app, arguments.split(), env=variables).exception
    assert isinstance(error, KcacheError)
    assert message in str(error)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text)


def test_names_from_programs_stay_text_everywhere(kcache, record, tmp_path):
    bypass = Event(Outcome.BYPASS, "fx-graph", reason=NAME, function=NAME)
    record(bypass, compiled("fx-graph", NAME, 1), hit('x" onclick="y'))
    for command in ("stats", "explain"):
        assert r"1\n[bold]\x1b[2J" in kcache(command)
    assert metric(kcache("metrics"), "kcache_bypasses_total") == {("fx-graph", NAME): 1}
    assert metric(kcache("metrics"), "kcache_miss_compile_seconds_total") == {(NAME,): 1}

    kcache("report", tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert page.texts.count(NAME) == 2
    assert "rect" in page.tags
    assert "script" not in page.tags
    assert not page.attributes & {"onclick", "src", "href"}


@pytest.mark.parametrize("span", [0, 63, 64, 4000, 7 * 86400, 400 * 86400])
def test_bars_stay_inside_their_chart_and_keep_their_proportions(span):
    start, hits = 1_800_000_000, Series("hits", "fx-graph", "s3")
    timeline = {start + span: {hits: 3000}, start - 1: {hits: 1000}}
    rates, lookups, _, faults = charts(timeline, 1)
    first, last = lookups.bars
    assert (first.height, last.height, lookups.levels[1]) == (0.25, 0.75, "4 k")
    assert 0 == first.left < last.left <= 1 - last.width + 1e-9
    assert ([bar.height for bar in rates.bars], faults.bars) == ([1, 1], [])
