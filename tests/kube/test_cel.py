"""Device selectors: what Kubernetes adds to CEL, and the bounds on what an expression may cost."""

import subprocess
import sys
from itertools import count

import pytest

from moorage import MoorageError, kube
from moorage.kube.storage.dra.cel import compile_selector
from tests.kube.build import node, pod
from tests.kube.build_claims import DRIVER, attribute, claiming, device, device_claim, device_class, devices, request
from tests.kube.test_dra import outcome

CARD = device(model="A100", cores=4, **{"other.example.com/fast": True})
CARD["attributes"]["firmware"] = {"version": "1.10.0-rc.2+build"}
CARD["capacity"] = {"memory": {"value": "40Gi"}}
MEMORY, FIRMWARE = f'device.capacity["{DRIVER}"].memory', attribute("firmware")
HUNDRED = str(list(range(100)))


def refusal(expression, listed=(CARD,)):
    claim, waiting = device_claim("c", request(where=expression)), pod("p", resourceClaims=claiming("c"))
    found = kube.explain([node("n1"), device_class(), devices("n1", listed), claim, waiting], "p")
    return None if found.feasible else found.reasons["n1"][0]


@pytest.mark.parametrize(
    "expression",
    [
        f'{attribute("model")}.lowerAscii().startsWith("a1") && {attribute("model")}.matches("^[AH][0-9]+$")',
        f"{attribute('cores')} < 4.5",
        'device.attributes["other.example.com"].fast',
        '!has(device.attributes["absent.example.com"].fast)',
        '!("absent.example.com" in device.attributes) || device.attributes["absent.example.com"].fast',
        f'device.attributes["{DRIVER}"].?absent.orValue(3) == 3',
        f'cel.bind(it, device.attributes["{DRIVER}"], it.cores > 2 && it.cores < 8 && it.model != "T4")',
        f'["T4", "A100"].exists(m, m == {attribute("model")}) && [1, 2].all(m, m < {attribute("cores")})',
        f'{MEMORY} == quantity("40960Mi") && {MEMORY}.isGreaterThan(quantity("40G"))',
        f'{MEMORY}.sub(quantity("39Gi")).add(1).asInteger() == 1073741825',
        'quantity("500m").compareTo(quantity("5e-1")) == 0 && !quantity("1.5").isInteger()',
        'quantity("-1k").sign() == -1 && quantity("1500m").asApproximateFloat() == 1.5',
        'isQuantity("1Ki") && !isQuantity("1K")',
        f'{FIRMWARE}.isGreaterThan(semver("1.9.0")) && {FIRMWARE}.isLessThan(semver("1.10.0"))',
        f'{FIRMWARE}.isLessThan(semver("1.10.0-rc.10")) && {FIRMWARE} == semver("1.10.0-rc.2")',
        f"[{FIRMWARE}.major(), {FIRMWARE}.minor(), {FIRMWARE}.patch()] == [1, 10, 0]",
        '!isSemver("v1.02") && semver("v1.02", true) == semver("1.2.0")',
    ],
)
def test_holds(expression):
    assert refusal(expression) is None
    assert refusal(f"!({expression})") == "cannot allocate all claims"


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("device.driver ==", "compile error: Syntax error"),
        ("1 + 1", "must give a bool"),
        ('url("https://example.com").getHost() == ""', "undeclared reference to 'url'"),
        ("[1].map(x, x) == [1]", "does not support map()"),
        (f"{attribute('absent')} == 1", 'runtime error: Key not found in map : "absent"'),
        (attribute("cores"), "does not give a bool"),
        (f'{MEMORY}.isLessThan(quantity("80GB"))', "'80GB' is not a quantity"),
        (f'{MEMORY}.isLessThan(semver("1.0.0"))', "expected a quantity"),
        ("true || " * 2000 + "true", "longer than 10240"),
        ("(" * 500 + "true" + ")" * 500, "recursion limit"),
        ("".join(f"{HUNDRED}.all({name}, " for name in "abcde") + "true)))))", "Iteration budget exceeded"),
        ("".join(f"cel.bind(a{i + 1}, a{i} + a{i}, " for i in range(28)) + "true" + ")" * 28, "variables too often"),
        ("cel.bind( // x\n a, [a, a, a], " * 28 + "a == a" + ")" * 28, "variables too often"),
        ('"aaaa"' + '.replace("a", "aaaaaaaaaa")' * 20 + ' == ""', "does not support replace()"),
        (f'"a".matches("{"(a?){1000}" * 20}")', "malformed or too large"),
        ('"a".matches("a{" + "9}")', "with a literal pattern"),
        (f'{HUNDRED}.all(a, "{"a" * 3000}".split("").size() > a)', "too long"),
        ('"\ud800" == ""', "compile error"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_is_refused_by_name(expression, named):
    assert named in refusal(expression)


def test_an_error_counts_only_if_the_devices_before_it_do_not_suffice():
    assert refusal(f"{attribute('cores')} == 4", [CARD, device()]) is None
    assert "runtime error" in refusal(f"{attribute('cores')} == 4", [device(), CARD])


def test_a_selector_that_is_slow_on_every_device_is_stopped(monkeypatch):
    monkeypatch.setattr("moorage.kube.storage.dra.cel.thread_time", count(step=0.5).__next__)
    assert "takes too long" in refusal('device.driver == "slow"', [device()] * 20)
    compile_selector.cache_clear()


def test_the_engine_is_not_loaded_until_a_selector_needs_it():
    code = "import sys, moorage.kube; moorage.kube.Cluster(); sys.exit('cel_expr_python' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_the_engine_a_selector_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    with pytest.raises(MoorageError, match=r"pip install 'moorage\[cel\]'"):
        refusal('device.driver == "not compiled before"')


@pytest.mark.parametrize(
    "expression",
    [
        f"{attribute('bus')} == 2",
        f"has({attribute('late')})",
        f'device.attributes["{DRIVER}"].exists(name, name == "late")',
        f'device.attributes["{DRIVER}"].size () == 2',
        f'device.attributes["{DRIVER}"]["b" + "us"] == 2',
        f"cel.bind(it, device, it.attributes['{DRIVER}'].bus == 2)",
    ],
)
def test_devices_share_a_result_only_if_the_selector_cannot_tell_them_apart(expression):
    listed = devices("n1", [device(bus=1), device(bus=2, late=True)])
    assert outcome(listed, device_claim("c", request(where=expression))) == ["r:d1"]
