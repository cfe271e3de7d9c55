"""Holds what fp8conv says of a model against what the engine does with it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.engines.derive import FAMILIES, exclusions
from tests.engines.tables import NAMES
from tests.engines.trial import MIXES, RECIPES, Output, Trials, run
from tests.support.model_folder import weight_file_bytes
from tests.support.tool import CHECK_FAILED

# Published FP8 models quantize these too.
AS_PUBLISHED = re.compile(
    r"\.(q_a_proj|kv_a_proj_with_mqa)\.weight$|^mtp\.layers\..*_proj\.weight$"
)
OTHER_SCALES = {"int8": ["tensor"], "int4": ["group:32", "group:64", "row"]}
BITS_PER_WEIGHT = 4.4, 5.5, 6.2, 7, 9  # for --target-size
ADVICE = re.compile(r"(?:use|;) --for ([a-z,]+)((?: --[a-z]+ [\w:-]+)*)")


@dataclass
class Check:
    engine: str
    trials: Trials
    recipes: Sequence[str]
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    advised: set[tuple[str, ...]] = field(default_factory=set)

    def fault(self, options: Sequence[str], text: str) -> None:
        shown = [
            option for option in options if not option.startswith(("--exclude=", "--include="))
        ]
        excluded = " with chosen layers" * (len(shown) < len(options))
        self.faults.append(f"{' '.join(shown) or 'by default'}{excluded}: {text}")

    def attempt(self, options: Sequence[str]) -> Output:
        return self.judge(options, self.trials.quantize(options))

    def judge(self, options: Sequence[str], output: Output) -> Output:
        for engines, rest in ADVICE.findall(output.messages):
            if self.engine in engines.split(","):
                self.advised.add(("--for", engines, *rest.split()))
        if output.status or not output.quantized:
            self.counts["refused"] += 1
            return output
        verdict, outcome = output.verdict(self.engine), self.trials.load(output)
        if verdict == "fails":
            self.counts["warned" if outcome.failure else "warned, but loads"] += 1
            if NAMES[self.engine] not in output.messages or "--for" in options:
                self.fault(options, "it is known to fail, but there is no warning or refusal")
        elif outcome.failure:
            self.fault(options, f'{outcome.failure} ({outcome.detail}), said to be "{verdict}"')
        else:
            self.counts[verdict] += 1
        verified = run("verify", self.trials.folder, "--for", self.engine)
        if verified.returncode != (CHECK_FAILED if verdict == "fails" else 0):
            self.fault(options, f'it is "{verdict}", but verify says: {verified.stdout[:300]}')
        return output

    def attempt_mixes(self, named: list[str]) -> None:
        for rest, *middle, last in (mix.split("&") for mix in MIXES):
            options = [*RECIPES[rest].split(), *(f"--recipe=*.o_proj.*={m}" for m in middle)]
            for glob in "*.mlp.*", "*.experts.*", "*.1.*":
                self.attempt([*named, *options, f"--recipe={glob}={last}"])
        wide = weight_file_bytes(self.trials.model.folder)
        if not self.trials.quantize(named).status:
            fp8 = weight_file_bytes(self.trials.folder)
            for bits in BITS_PER_WEIGHT:
                self.attempt([*named, f"--target-size={int(fp8 + (wide - fp8) * (bits / 8 - 1))}"])

    def run(self) -> None:
        named = ["--for", self.engine]
        self.attempt(named)
        for recipe in filter(RECIPES.__contains__, self.recipes):
            options = RECIPES[recipe].split()
            output = self.attempt(options)
            self.attempt([*named, *options])
            if not output.status and recipe in (recipes[0] for recipes in FAMILIES.values()):
                if self.trials.model.head:
                    self.attempt([*options, "--include", self.trials.model.head])
                for of_experts in (False, True):
                    for more in exclusions(self.trials.model, output.quantized, of_experts):
                        self.attempt([*options, *more])
        first = self.trials.quantize([*named, "--format", "nvfp4"])
        if not first.status:
            kept = [*named, *RECIPES["row"].split(), "--exclude=*.mlp.*"]
            self.judge(kept, self.trials.quantize_again(first, kept))
        for recipe, others in OTHER_SCALES.items():
            for scale in others if recipe in self.recipes else ():
                self.attempt([*RECIPES[recipe].split(), "--scale", scale])
        if "mixes" in self.recipes:
            self.attempt_mixes(named)
        published = [name for name in self.trials.model.tensors if AS_PUBLISHED.search(name)]
        if published:
            self.attempt(["--layout", "fp8", *(f"--include={name}" for name in published)])
        for advice in sorted(self.advised):
            output = self.attempt(advice)
            if output.status or output.verdict(self.engine) != "loads":
                self.fault(advice, f"it was advised, but is not known to load: {output.messages}")
