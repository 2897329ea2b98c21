"""Every rule, by id."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from types import ModuleType

from dlconform import plugins
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Native, Tensor
from dlconform.dtypes import DTYPES
from dlconform.rules.definition import AREAS, SIDES, Role, Rule
from dlconform.rules.sources import Source


def _declared_by(plugin: plugins.Plugin) -> Iterator[tuple[str, plugins.Plugin, Rule]]:
    """Yield the rules that a plugin's module defines, and not those that it has imported."""
    if not isinstance(module := plugin.load(), ModuleType):
        raise plugin.error(f"{plugin.value} must name a module")
    rules = [
        each
        for each in vars(module).values()
        if isinstance(each, Rule) and each.body.__module__ == module.__name__
    ]
    if not rules:
        raise plugin.error(f"{plugin.value} has no function with the decorator `@rule`")
    for rule in rules:
        yield rule.id, plugin, rule if plugin.is_ours else _adopted(rule, plugin)


def _adopted(rule: Rule, plugin: plugins.Plugin) -> Rule:
    """Check another package's rule. Where it cites nothing, it rests on that package's word."""
    if rule.bare or rule.is_about_function or _is_relied_on(rule):
        raise plugin.error(
            f"{rule.id} must be an export, import or pair rule, with no `bare`, no `repeats` "
            "and no `role` that other rules rely on"
        )
    unfit, wanted = (Native, Tensor) if rule.side == "import" else (Tensor, Native)
    if any(isinstance(case, unfit) for case in FAMILIES[rule.cases].fixed()):
        raise plugin.error(
            f"{rule.id} needs a family of {wanted.__name__} cases, which {rule.cases!r} is not"
        )
    own = Source(f"A rule of the package {plugin.distribution}", "", "", rule.protocols)
    return replace(rule, sources=(*rule.sources, own))


def _is_relied_on(rule: Rule) -> bool:
    """Say whether a rule would change the verdicts of others, as a second plainest rule would."""
    role = rule.role
    own = Role(probes=role.probes, every_call=role.every_call, crash_explains=role.crash_explains)
    return role != own or rule.execution.repeats > 1


def _check_follows(rule: Rule, plugin: plugins.Plugin, rules: dict[str, Rule]) -> None:
    """Check that each basic fault which a rule names can be found on one of that rule's routes."""
    for each in rule.follows:
        start = f"{rule.id} follows {each.rule}, which"
        if (basic := rules.get(each.rule)) is None:
            raise plugin.error(f"{start} is no rule")
        sides = ("export", "import", "pair") if rule.side == "pair" else (rule.side,)
        # One exception by both an export and an import comes from code that they share.
        is_shared = (rule.side, basic.side, each.when) == ("export", "import", "same-exception")
        if basic.side not in sides and not is_shared:
            raise plugin.error(f"{start} is on another side")
        if basic.side == rule.side and not {*basic.protocols} & {*rule.protocols}:
            raise plugin.error(f"{start} runs on none of its protocols")
        reached = [each.basis]
        for id, kind in reached:
            if (id, kind.partition(":")[0]) == (rule.id, each.kind):
                raise plugin.error(f"the fault {kind!r} of {id} follows from itself")
            further = rules[id].follows if id in rules else ()
            reached += {f.basis for f in further if f.kind == kind.partition(":")[0]} - {*reached}


def _load() -> list[Rule]:
    declared = [each for plugin in plugins.in_group(plugins.RULES) for each in _declared_by(plugin)]
    rules = plugins.by_name(declared, "rule")
    for _, plugin, rule in declared:
        _check_follows(rule, plugin, rules)
    return sorted(rules.values(), key=lambda rule: (AREAS.index(rule.area), SIDES.index(rule.side)))


_ALL = _load()
#: The rules of `check` and `check_result`.
FUNCTION_RULES = {rule.id: rule for rule in _ALL if rule.is_about_function}


class _Catalogue(dict[str, Rule]):
    """Lists the rules about frameworks, and looks up those about functions too."""

    def __missing__(self, id: str) -> Rule:
        return FUNCTION_RULES[id]


RULES = _Catalogue((rule.id, rule) for rule in _ALL if not rule.is_about_function)

#: For each side, the rule that has the plainest case.
PLAINEST_RULES = {rule.side: rule for rule in RULES.values() if rule.role.plainest is not None}
#: For each side, the rule that only reads, and gets every combination.
GENERAL = {rule.side: rule for rule in RULES.values() if rule.role.general}
#: For each side, the rule that repeats a plain exchange many times.
REPEATING = {rule.side: rule for rule in RULES.values() if rule.execution.repeats > 1}
#: For each side, the rule that looks for lost references.
COUNTING = {rule.side: rule for rule in RULES.values() if rule.role.counts_references}


@cache
def rules_reporting(feature: str) -> list[Rule]:
    """List the import rules that report a dtype or a layout feature which fails by itself."""
    imports = [rule for rule in RULES.values() if rule.side == "import"]
    if feature in DTYPES:
        return [*(rule for rule in imports if rule.role.reports_dtypes), PLAINEST_RULES["import"]]
    # The first is ours, so that no plugin changes what the other rules leave out.
    return [rule for rule in imports if rule.cases == feature][:1] or [PLAINEST_RULES["import"]]
