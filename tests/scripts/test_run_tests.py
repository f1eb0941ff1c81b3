import pytest

from run_tests import count_junit, count_program


@pytest.mark.parametrize("output, succeeded, expected", [
    pytest.param("1..2\nok 1 - a\nok 2 - b\n# ok - tests\n", True, {"passed": 2}, id="all pass"),
    pytest.param("1..2\nok 1 - a\nnot ok 2 - b\n# not ok - tests\n", False, {"passed": 1, "failed": 1}, id="one fails"),
    pytest.param("1..2\nnot ok 1 # SKIP a\nok 2 # SKIP b\n", True, {"skipped": 2}, id="skips, old and new style"),
    pytest.param("1..3\nok 1 - a\n", False, {"passed": 1, "failed": 1}, id="crash or leak"),
    pytest.param("", True, {"failed": 1}, id="no case ran"),
])
def test_counting_a_cmocka_program(output, succeeded, expected):
    assert count_program(output, succeeded) == expected


def test_a_failed_tear_down_fails_its_case_once(tmp_path):
    report = tmp_path / "report.xml"
    report.write_text("""<testsuites><testsuite>
        <testcase classname="m" name="good"/>
        <testcase classname="m" name="skipped"><skipped/></testcase>
        <testcase classname="m" name="leaks"><error/></testcase>
        <testcase classname="m" name="both"><failure/></testcase>
        <testcase classname="m" name="both"><error/></testcase>
    </testsuite></testsuites>""")
    assert count_junit(report) == {"passed": 1, "skipped": 1, "failed": 2}
