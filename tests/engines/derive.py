"""Finds, for each recipe, whether an engine loads a model, and which layers must stay wide."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tests.engines import catalog
from tests.engines.catalog import Profile
from tests.engines.model import Model, glob_for
from tests.engines.naming import add_fused, add_names
from tests.engines.trial import MIXES, RECIPES, Outcome, Output, Trials

FORMS = "/split", "/stacked", "/wide"
# Wide layers are tried in one recipe of each family, since the ignore list works alike in all.
FAMILIES = {
    "8-bit": ("row", "block", "tensor"),
    "4-bit": ("nvfp4", "mxfp4"),
    **{recipe: (recipe,) for recipe in ("mxfp6", "int8", "int4", "fp8")},
}
# With one block to a row, such scales pass for those of rows, which loaders handle otherwise.
SMALLER_BLOCKS = {"block/split": "block:64x64", "group/split": "group:64"}
LEAST_SHARE = 1 / 3  # of the quantized elements that a way round must leave quantized
MOST_ROUNDS = 6
EARLY_DECOMPRESSION, QUANTIZED_DRAFT = "@dequantize", "@mtp"

# Errors that no choice of layers avoided. After a few models, the search is not repeated for them.
_hopeless: Counter[tuple[str, str]] = Counter()


def exclusions(model: Model, quantized: Sequence[str], of_experts: bool) -> Iterator[list[str]]:
    """Sets of options that between them leave each type of layer wide once, and never all."""
    firsts = {model.pattern_of(name): name for name in reversed(quantized)}
    chosen = [name for name in firsts.values() if model.is_expert(name) == of_experts]
    if len(chosen) < len(quantized):
        groups = [chosen]
    else:
        parents = sorted({name.rsplit(".", 2)[0] for name in chosen})
        groups = [[n for n in chosen if n.rsplit(".", 2)[0] in parents[half::2]] for half in (0, 1)]
    return ([f"--exclude={name}" for name in group] for group in groups if group)


def is_asked(mix: str, recipes: Sequence[str]) -> bool:
    return bool({"mixes", *mix.split("&")} & {*recipes})


def mixtures(model: Model, names: Sequence[str], of_experts: bool) -> list[list[str]]:
    """The layers to have a mix's second recipe: by their kind, and by their number."""
    numbers = {name: re.findall(r"\.(\d+)\.", name)[:1] for name in names}
    experts = [name for name in names if model.is_expert(name)]
    if of_experts:
        choices = [[name for name in experts if numbers[name] == numbers[experts[-1]]]]
        return [chosen for chosen in choices if 0 < len(chosen) < len(experts)]
    choices = [
        experts or [name for name in names if re.search("mlp|feed_forward|ffn|fc[12]", name)],
        [name for name in names if model.is_expert(name) or numbers[name] == ["0"]],
    ]
    return [chosen for chosen in choices if 0 < len(chosen) < len(names)]


def in_between(model: Model, rest: Sequence[str]) -> list[str]:
    """The layers to have the middle one of three recipes, of those that lack the last."""
    return [name for name in rest if model.is_expert(name) or ".o_proj." in name]


def kept(names: Sequence[str]) -> list[str]:
    """Options that keep their codes. A stack of experts has become a module's many weights."""
    globs = (re.sub(r"\.(experts\..*|\w+put_linear\.weight)$", ".experts.*", n) for n in names)
    return [f"--exclude={glob}" for glob in dict.fromkeys(globs)]


class Derivation:
    def __init__(self, engine: str, trials: Trials) -> None:
        self.trials, self.model = trials, trials.model
        self.profile = Profile(self.model.config["model_type"], engine, [self.model.case])
        self.profile.text_type = self.model.text_config.get("model_type", "")
        self.linear: set[str] = set()
        self.settings: set[str] = set()  # for the key at hand
        self.known_ways: list[frozenset[str]] = []
        self.details: dict[str, str] = {}

    def globs(self, wide: frozenset[str]) -> set[str]:
        globs = {glob_for(pattern, self.linear - wide) for pattern in wide}
        return globs | self.settings

    def arguments(self, key: str, wide: frozenset[str]) -> tuple[list[str], Path]:
        """As if the catalog said that this key, and no other form of experts, loads."""
        recipe = key.partition("/")[0]
        others = {recipe + form: "error" for form in ("", *FORMS) if recipe + form != key}
        profile = replace(self.profile, loads={key: self.globs(wide)}, fails=others)
        path = self.trials.scratch / "catalog.jsonl"
        path.write_text(profile.line() + "\n")
        return ["--for", profile.engine, *RECIPES[recipe].split()], path

    def quantize(self, key: str, wide: frozenset[str], more: Sequence[str] = ()) -> Output:
        options, path = self.arguments(key, wide)
        options += more
        if key in SMALLER_BLOCKS and self.model.has_narrow_experts:
            options += "--scale", SMALLER_BLOCKS[key]
        output = self.trials.quantize(options, path)
        if "no multiple of the block" in output.messages:
            # That is a fault of the sizes. The other layers still tell of the architecture.
            excluded = [f"--exclude={name}" for name in self.model.ragged]
            output = self.trials.quantize([*options, *excluded], path)
        return output

    def attempt(self, key: str, wide: frozenset[str]) -> tuple[Outcome, list[str]]:
        output = self.quantize(key, wide)
        if output.status or not output.quantized:
            return Outcome("error", "nothing is quantized"), []
        return self.trials.load(output), output.quantized

    def patterns(self, names: Sequence[str]) -> frozenset[str]:
        return frozenset(self.model.pattern_of(n) for n in names if not self.model.is_expert(n))

    def follow_suspects(self, key: str, wide: frozenset[str]) -> tuple[Outcome, list[str]]:
        for _ in range(MOST_ROUNDS):
            outcome, quantized = self.attempt(key, wide)
            guilty = self.patterns([name for name in outcome.suspects if name in quantized])
            if not guilty:
                break
            wide |= guilty
        return outcome, quantized

    def bisect(self, key: str, everything: list[str]) -> list[str]:
        """For an error, which names no tensor: the most that can be quantized, or nothing."""
        patterns = self.patterns(everything)
        ordered = sorted(patterns)
        has_experts = any(map(self.model.is_expert, everything))
        starts = (
            [set()]
            if has_experts
            else [{p} for p in dict.fromkeys(ordered[:: -max(1, len(ordered) - 1)])]
        )
        for start in starts:
            outcome, best = self.attempt(key, patterns - self.with_partners(start))
            if not outcome.failure:
                break
        else:
            return []
        pending = [[pattern for pattern in ordered if pattern not in self.patterns(best)]]
        while pending:
            group = pending.pop()
            wide = patterns - self.with_partners({*self.patterns(best), *group})
            outcome, quantized = self.attempt(key, wide)
            if not outcome.failure:
                best = quantized
            elif len(group) > 1:
                pending += group[: len(group) // 2], group[len(group) // 2 :]
        return best

    def with_partners(self, patterns: set[str]) -> set[str]:
        """fp8conv leaves all of a fused set wide if one of it is."""
        usual = "q_proj,k_proj,v_proj gate_proj,up_proj w1,w3 query,key,value q,k,v wi_0,wi_1"
        result = set(patterns)
        for members in (text.split(",") for text in (*usual.split(), *self.profile.fused)):
            for parent, _, last in (pattern.rpartition(".") for pattern in patterns):
                result.update(f"{parent}.{member}" for member in members if last in members)
        return result

    def way_round(self, key: str, first: Outcome, everything: list[str]) -> list[str]:
        """What can be quantized so that the engine loads it; nothing if there is no way."""
        for wide in [*self.known_ways, frozenset()] if not first.suspects else [frozenset()]:
            outcome, quantized = self.follow_suspects(key, wide)
            if not outcome.failure:
                return quantized
        cause = (
            key,
            re.sub(r"\d+", "", outcome.detail.partition(": ")[2][:60]) + outcome.detail.split()[0],
        )
        if outcome.failure not in ("error", "forward") or not quantized or _hopeless[cause] >= 3:
            return []
        quantized = self.bisect(key, everything)
        _hopeless[cause] += -1000 if quantized else 1
        return quantized

    def elements(self, names: Sequence[str]) -> int:
        return sum(self.model.tensors[name].numel() for name in names)

    def derive_key(self, key: str) -> None:
        self.settings = set()
        output = self.quantize(key, frozenset())
        if output.status or not output.quantized:
            return  # the sizes or the form do not allow it, which says nothing of larger models
        everything = output.quantized
        self.linear.update(map(self.model.pattern_of, everything))
        first = self.trials.load(output)
        if first.failure == "generate":
            self.settings = {EARLY_DECOMPRESSION}
        elif first.failure and any(name.startswith("mtp.layers.") for name in self.model.tensors):
            self.settings = {QUANTIZED_DRAFT}
            if not self.attempt(key, frozenset())[0].failure:
                self.profile.loads[key] = self.globs(frozenset())
                return
            self.settings = set()
        quantized = self.way_round(key, first, everything) if first.failure else everything
        if self.elements(quantized) >= LEAST_SHARE * self.elements(everything):
            wide = self.patterns(everything) - self.patterns(quantized)
            self.profile.loads[key] = self.globs(wide)
            if wide and wide not in self.known_ways:
                self.known_ways.append(wide)
        else:
            self.profile.fails[key] = first.failure
        if first.failure:
            self.details[key] = first.detail

    def recall(self, key: str) -> frozenset[str]:
        """Takes up the settings with which this key loads, and returns the wide layers."""
        globs = self.profile.loads[key]
        self.settings = globs & {EARLY_DECOMPRESSION, QUANTIZED_DRAFT}
        return frozenset(p for p in self.linear if any(p.endswith(g.lstrip("*")) for g in globs))

    def derive_head(self, recipe: str) -> None:
        key = next((recipe + f for f in ("", *FORMS) if recipe + f in self.profile.loads), None)
        if not key or not self.model.head:
            return
        output = self.quantize(key, self.recall(key), ["--include", self.model.head])
        if output.status or self.model.head not in output.quantized:
            return
        outcome, name = self.trials.load(output), f"{recipe}+head"
        if outcome.failure:
            self.profile.fails[name], self.details[name] = outcome.failure, outcome.detail
        else:
            self.profile.loads[name] = set()

    def culprits(self, key: str, wide: frozenset[str], options: list[str]) -> set[str]:
        """The layers that cannot be excluded, if all the others can."""

        def fails(chosen: list[str]) -> bool:
            output = self.quantize(key, wide, chosen)
            return bool(output.status or self.trials.load(output).failure)

        harmless = [option for option in options if not fails([option])]
        if not harmless or fails(harmless):
            return set()
        names = [option.partition("=")[2] for option in options if option not in harmless]
        patterns = set(map(self.model.pattern_of, names))
        return {glob_for(pattern, self.linear - patterns) for pattern in patterns}

    def derive_partly_wide(self, family: str, of_experts: bool) -> None:
        forms = FORMS[:2] if of_experts else ("", *FORMS)
        keys = [recipe + form for form in forms for recipe in FAMILIES[family]]
        key = next((key for key in keys if key in self.profile.loads), None)
        if not key:
            return
        wide = self.recall(key)
        name = f"{family}+{'experts' if of_experts else 'partly'}"
        for options in exclusions(self.model, self.quantize(key, wide).quantized, of_experts):
            output = self.quantize(key, wide, options)
            if output.status or not output.quantized:
                continue
            outcome = self.trials.load(output)
            culprits = self.culprits(key, wide, options) if outcome.failure else set()
            if outcome.failure:
                self.details[name] = outcome.detail
            if outcome.failure and not culprits:
                self.profile.loads.pop(name, None)
                self.profile.fails[name] = outcome.failure
                return
            self.profile.loads.setdefault(name, set()).update(culprits)

    def derive_mix(self, mix: str, of_experts: bool) -> None:
        """Only where each recipe loads alone, and with the layers wide that either needs so."""
        first, *middle, last = mix.split("&")
        loads = self.profile.loads
        form = "/split" if any(map(self.model.is_expert, self.model.tensors)) else ""
        forms = (form,) if of_experts else (form, "/wide")
        first_key = next((first + f for f in forms if first + f in loads), None)
        keys = [recipe + form for recipe in (*middle, last)]
        if not first_key or not {*keys} <= loads.keys():
            return
        name = mix + ("+experts" if of_experts else form)
        wide = self.recall(first_key).union(*map(self.recall, keys))
        everything = self.quantize(last + form, wide).quantized
        for chosen in mixtures(self.model, everything, of_experts):
            between = in_between(self.model, [n for n in everything if n not in chosen])
            if middle and not between:
                continue
            steps = [(recipe, chosen) for recipe in middle]
            steps.append((first, chosen + between if middle else chosen))
            output = self.quantize(last + form, wide)
            for recipe, done in steps:
                options, path = self.arguments(recipe + form, wide)
                if not output.status:
                    output = self.trials.quantize_again(output, [*options, *kept(done)], path)
            if output.status:
                continue
            if (outcome := self.trials.load(output)).failure:
                loads.pop(name, None)
                self.profile.fails[name], self.details[name] = outcome.failure, outcome.detail
                return
            loads[name] = set()

    def resume(self, recipes: Sequence[str]) -> None:
        """Takes over what the catalog has on the other recipes."""
        engine, case = self.profile.engine, self.model.case
        stored = next((p for p in catalog.read(engine) if case in p.cases), None)
        assert stored, "it is not in the catalog, so derive all recipes"
        assert catalog.version_of(engine) == self.trials.adapter.VERSION, "derive all recipes"

        def stays(key: str) -> bool:
            name = re.split("[/+]", key)[0]
            if "&" in name:
                return not is_asked(name, recipes)
            return not {*FAMILIES.get(name, [name])} & {*recipes}

        self.profile = replace(stored, cases=[case])
        self.profile.loads = {key: wide for key, wide in stored.loads.items() if stays(key)}
        self.profile.fails = {key: how for key, how in stored.fails.items() if stays(key)}

    def run(self, recipes: Sequence[str]) -> Profile:
        if is_partial := not {*RECIPES, "mixes"} <= {*recipes}:
            self.resume(recipes)
        model, profile, provenance = self.model, self.profile, self.trials.provenance
        ranks = {v.ndim for k, v in model.tensors.items() if v.ndim > 1 and model.is_expert(k)}
        has_stacks = 3 in ranks
        forms = ("", *FORMS) if has_stacks else ("", "/split", "/wide") if ranks else ("",)
        if not is_partial:
            add_names(profile, model, provenance, self.trials.adapter.structure(model.folder))
        for form in forms:
            output = self.quantize("row" + form, frozenset())
            self.linear.update(map(model.pattern_of, [] if output.status else output.quantized))
        add_fused(profile, model, provenance, self.linear)
        for recipe in RECIPES:
            if recipe not in recipes or (recipe == "gpt-oss" and not has_stacks):
                continue
            for form in forms:
                # Wide experts are tried where they are needed, and once in each family.
                is_needed = has_stacks or recipe + "/split" not in profile.loads
                if (
                    form != "/wide"
                    or is_needed
                    or recipe in ("row", "mxfp6", "mxfp4", "int8", "int4", "fp8")
                ):
                    self.derive_key(recipe + form)
            self.derive_head(recipe)
        for of_experts in (False, True):
            for family, members in FAMILIES.items():
                if {*members} & {*recipes}:
                    self.derive_partly_wide(family, of_experts)
            for mix in MIXES:
                if is_asked(mix, recipes):
                    self.derive_mix(mix, of_experts)
        profile.linear |= {glob_for(pattern) for pattern in self.linear}
        return profile
