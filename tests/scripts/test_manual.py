"""Holds the manual to the product: its links lead somewhere, its commands exist, and its reference leaves nothing out.

Two lists are held to the manual elsewhere: the chart's values by tests/cluster/test_chart.py, and the codes of findings
by tests/e2e/test_analyze.py.
"""

import functools
import json
import re
import subprocess
from dataclasses import dataclass

import pytest

from harness import LATEEN, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in ("docs", "examples", "tests", "deploy", "bench")
                                      for page in (ROOT / folder).rglob("*.md"))])
REFERENCE = [*sorted((ROOT / "docs/reference").glob("*.md")), ROOT / "docs/limits.md", ROOT / "docs/sandbox.md"]
# Any other command has a section that is headed by its name.
PAGE_OF_COMMAND = {"control": "docs/reference/control.md", "agent": "docs/reference/agent.md",
                   "proxy": "docs/reference/proxy.md", "sandbox": "docs/sandbox.md"}

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`([^`]+)`")
UPPER_NAME = r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+"
# Texts in the source that look like the names of environment variables.
NOT_A_VARIABLE = re.compile("|".join([
    r"ALREADY_EXISTS|DATA_LOSS|FAILED_PRECONDITION|NOT_FOUND|OUT_OF_RANGE",  # gRPC's statuses.
    r"INSTANCE_IPS|LATEEN_VERSION|ISTIO_META_NETWORK|NOT_SENT",  # Istio's metadata and states.
    r"MESH_INTERNAL|RACE_FIRST_TCP_CONNECT",  # Values in manifests.
    r"K8S_POD_\w+",  # Keys within CNI_ARGS.
    r"CONFIG_\w+|\w+_TRAFFIC_SECRET_0",  # The kernel's options, and OpenSSL's key log.
]))
METRIC_NAME = r"(?:lateen|istio|process|sidecar_injection|workload_manager|nodeagent|ztunnel)_[a-z_]*[a-z]"
NOT_A_METRIC = {"istio_version", "istio_converted_static_strict", "lateen_missing_waypoint", "lateen_node",
                "lateen_sidecar"}
# In an enum or a #define: the name, and a value such as 8, (4 * MIB) or SECONDS(5).
LIMIT = re.compile(r"\b([A-Z_]*(?:MAX|LIMIT|TIMEOUT)[A-Z_]*)(?: =)? +(\(?[\w *]+(?:\(\d+\))?\)?)\s*[,}/\n]")
# Named like limits, but they refuse nothing, or a protocol fixes them.
INNER_LIMITS = {"MAX_NAME_PREFIX", "RECORD_MAX_PLAINTEXT"}


def text_of(paths):
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


@functools.cache
def source():
    return text_of(sorted((ROOT / "src").rglob("*.[ch]")))


@functools.cache
def reference():
    return text_of(REFERENCE)


def mentions(text, name):
    """As a whole word. The look behind comes last, since a pattern that starts with a literal is far faster."""
    word = re.escape(name)
    return re.search(rf"{word}(?<![-\w]{word})(?![-\w])", text) is not None


def absent_from(text, names):
    """Each caller's list is long, so a short one means that its extraction has broken."""
    assert len(names) > 20
    return sorted(name for name in names if not mentions(text, name))


def anchors(page):
    """As GitHub makes them."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", FENCE.sub("", text_of([page])), re.MULTILINE):
        anchor = re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-")
        found.add(next(name for name in (anchor, *(f"{anchor}-{n}" for n in range(1, 10))) if name not in found))
    return found


def leads_somewhere(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or target.suffix == ".md" and anchor in anchors(target))


def broken_links(page):
    links = re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", text_of([page])))
    return [link for link in links if "://" not in link and not leads_somewhere(link, page.parent, page)]


def test_every_link_leads_somewhere():
    assert not {str(page): links for page in PAGES if (links := broken_links(page))}


def test_a_broken_link_is_found(tmp_path):
    (tmp_path / "a.md").write_text("# `A` page\n[1](#a-page) [2](a.md) [3](b.md) [4](a.md#no)\n```\n# no\n```\n")
    assert broken_links(tmp_path / "a.md") == ["b.md", "a.md#no"]


def test_the_pages_that_the_product_names_exist():
    chart = text_of(path for path in (ROOT / "deploy/chart").rglob("*") if path.is_file())
    links = set(re.findall(r"(?<![/\w])docs/[-\w/]+\.md(?:#[-\w]+)?", source() + chart))
    assert links and not [link for link in links if not leads_somewhere(link, ROOT)]


def test_the_architecture_names_real_functions():
    places = re.findall(r"`([\w/]+\.c)`: ((?:`\w+`(?:, )?)+)", text_of([ROOT / "docs/architecture.md"]))
    assert len(places) > 40
    for name, functions in places:
        (path,) = [path for base in ("src", "src/proxy/path") if (path := ROOT / base / name).exists()]
        defined = re.findall(r"^\w[^(\n]*\b(\w+)\(", text_of([path]), re.MULTILINE)
        assert set(CODE_SPAN.findall(functions)) <= set(defined), name


def test_the_architecture_maps_exactly_the_folders():
    mapped, layer = set(), None
    for row in text_of([ROOT / "docs/architecture.md"]).partition("| In `src` |")[2].splitlines()[2:]:
        layers, folders = map(CODE_SPAN.findall, row.split("|")[1:3])
        layer = layers[0] if layers else layer
        mapped |= {ROOT / "src" / layer / folder for folder in folders}
    assert mapped == {path for path in (ROOT / "src").glob("*/**/*") if path.is_dir()}


@dataclass
class Command:
    flags: set
    subcommands: dict
    examples: str


def read_help(*words):
    text = subprocess.run([LATEEN, *words, "--help"], capture_output=True, text=True, check=True).stdout
    sections = dict(re.findall(r"^(\w+):\n((?:  .*\n)+)", text, re.MULTILINE))
    pairs = re.findall(r"^ +(?:(-\w), )?(--[-\w]+)", sections.get("Flags", ""), re.MULTILINE)
    names = re.findall(r"^  (\S+)", sections.get("Commands", ""), re.MULTILINE)
    return Command({flag for pair in pairs for flag in pair if flag}, {name: read_help(*words, name) for name in names},
                   sections["Example"])


def walk(command):
    yield command
    for subcommand in command.subcommands.values():
        yield from walk(subcommand)


@pytest.fixture(scope="module")
def lateen():
    return read_help()


def section(heading):
    match = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", reference(), re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


def test_every_flag_is_in_the_reference_of_its_command(lateen):
    assert "--dual-stack" in lateen.subcommands["sandbox"].subcommands["up"].flags
    missing = []
    for name, command in lateen.subcommands.items():
        own = text_of([ROOT / PAGE_OF_COMMAND[name]]) if name in PAGE_OF_COMMAND else section(f"`lateen {name}`")
        flags = {flag for each in walk(command) for flag in each.flags}
        missing += [f"{name} {flag}" for flag in sorted(flags) if not mentions(own + section("Common flags"), flag)]
    assert not missing


def shell_lines(text):
    """The lines of code blocks, less the output that `console` blocks show, and then the code within sentences."""
    for language, block in FENCE.findall(text):
        for line in block.replace("\\\n", " ").splitlines():
            if language in ("sh", "") or line.startswith("$ "):
                yield line.removeprefix("$ ")
    yield from (" ".join(span.split()) for span in CODE_SPAN.findall(FENCE.sub("", text)))


def calls(line):
    """The arguments of each `lateen` in it, up to a `--`."""
    for part in re.split(r" (?:\|\|?|&&?|--|#) |; ", line):
        if match := re.match(r"\s*(?:\w+=\S+ |sudo |kube-lab run )*(?:build/)?lateen (\S.*)", part):
            yield match[1].split()


def mistake_in(words, command):
    words = words[1:] if words[0] == "help" else list(words)
    while command.subcommands and words and re.fullmatch(r"[a-z][-a-z]*", words[0]):
        if words[0] not in command.subcommands:
            return f"no command {words[0]}"
        command = command.subcommands[words.pop(0)]
    flags = (match[1] for word in words if (match := re.match(r"\[?(--?[a-zA-Z][-\w]*)", word)))
    return next((f"no flag {flag}" for flag in flags if flag not in {*command.flags, "--help", "--version"}), None)


def mistakes(lines, lateen):
    return [(line, mistake) for line in lines for words in calls(line) if (mistake := mistake_in(words, lateen))]


def test_every_command_line_is_a_real_one(lateen):
    examples = [line for command in walk(lateen) for line in command.examples.splitlines()]
    assert not mistakes([*shell_lines(text_of(PAGES)), *examples], lateen)


def test_a_wrong_command_line_is_found(lateen):
    page = ("Run `lateen\nstatsu`, not `lateen status`.\n```sh\nlateen get -n a | grep -v b\n"
            "make && A=b build/lateen sandbox up \\\n --node=2\nlateen sandbox exec a -- curl -s b\n```\n")
    assert [mistake for _, mistake in mistakes(shell_lines(page), lateen)] == ["no flag --node", "no command statsu"]


def test_every_chart_value_that_the_manual_names_exists():
    def exists(path):
        schema = json.loads((ROOT / "deploy/chart/values.schema.json").read_text())
        for key in path.replace("PART.", "control.").split("."):
            if "properties" in schema and not (schema := schema["properties"].get(key)):
                return False
        return True

    lines = [line for line in shell_lines(text_of(PAGES)) if " istio/" not in line]  # Those are for Istio's charts.
    named = {path for line in lines for path in re.findall(r"--set '?([a-z][\w.]*)=", line)}
    parts = "image|crds|log|multiCluster|monitoring|control|agent|proxy|gateway|sidecar|PART"
    named |= {match[1] for line in lines if (match := re.match(rf"((?:{parts})(?:\.\w+)+)(?:=|: |$)", line))}
    assert len(named) > 50 and not [path for path in named if not exists(path) and not path.endswith(".yaml")]


def test_every_environment_variable_is_in_the_reference():
    names = {*re.findall(rf'"({UPPER_NAME})"', source()), *re.findall(r'(?:getenv|environment_\w+)\("(\w+)"', source()),
             *re.findall(r'variable\w*\("([A-Z]+)"', source())}
    assert not absent_from(reference(), {name for name in names if not NOT_A_VARIABLE.fullmatch(name)})


def test_every_variable_in_a_table_of_settings_exists():
    tables = re.findall(r"^\|[^\n]*[Vv]ariable[^\n]*\|\n\|[-|]+\n((?:\|.*\n)+)", reference(), re.MULTILINE)
    cells = [cell for table in tables for row in table.splitlines() for cell in row.split("|")[1:3]]
    assert not absent_from(source(), set(re.findall(rf"`({UPPER_NAME})`", " ".join(cells))))


def test_every_flag_in_a_table_of_settings_exists():
    """By the source, since --help leaves out Istio's spellings."""
    cells = re.findall(r"^\| (`-[^|]*\|(?: `-[^|]*\|)?)", reference(), re.MULTILINE)
    assert not absent_from(source(), {f'"{name}"' for name in re.findall(r"`--([-\w]+)", " ".join(cells))})


def test_the_reference_has_exactly_the_metrics_of_the_source():
    written = {*re.findall(rf'"({METRIC_NAME})"', source()), *re.findall(r'"(\w+)",\s*METRIC_[A-Z]+\b', source())}
    listed = {name.removesuffix("_total") for name in re.findall(rf"`({METRIC_NAME})[`{{]", reference())}
    assert len(written) > 50 and written - NOT_A_METRIC == listed - NOT_A_METRIC


def spellings(name, value):
    """The ways in which the manual may write a constant's value. None if it is not a plain size, time or count."""
    if match := re.fullmatch(r"(?:(\d+) \* )?([KM])IB", value):
        size = f"{match[1] or 1} {match[2]}iB"
        return [size.replace("1024 MiB", "1 GiB")]
    if match := re.fullmatch(r"(SECONDS|MINUTES|HOURS)\((\d+)\)", value):
        units = {"SECONDS": ["s"], "MINUTES": ["min", "minute", "minutes"], "HOURS": ["hour", "hours"]}
        return [f"{match[2]} {unit}" for unit in units[match[1]]]
    if not value.isdigit():
        return None
    is_size = name.endswith(("_BYTES", "_SIZE", "_MESSAGE", "_OUTPUT", "_REPORT", "_TEXT", "_QUERY"))
    return [value, f"{int(value):,}", *([f"{int(value) / 1024:g} KiB"] if is_size else [])]


def test_the_value_of_every_named_limit_is_in_the_reference():
    """By value alone: it finds a limit that is new or changed, unless another has the same value."""
    limits = {}
    for name, value in LIMIT.findall(source()):
        value = re.sub(r"^\((.*)\)$", r"\1", value.strip())
        if name.endswith("_MS") and value.isdigit():
            value = f"SECONDS({int(value) // 1000})" if int(value) % 1000 == 0 else ""
        # The lengths of names and messages are fixed by protocols, or only shorten what is printed.
        if name not in INNER_LIMITS and not name.endswith(("_LEN", "_SHOWN")) and spellings(name, value):
            limits[name, value] = spellings(name, value)
    assert len(limits) > 100
    missing = [limit for limit, texts in limits.items() if not any(mentions(reference(), text) for text in texts)]
    assert not missing, "add each to docs/limits.md, or to INNER_LIMITS"
