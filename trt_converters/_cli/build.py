"""The build command."""

from argparse import Namespace
from collections.abc import Mapping

from .._engine.isolated import BUILDER_FAILURES
from .._engine.kernel_kinds import by_profile, kernels_by_kind
from .._errors import BuildError
from .._onnx.files import replacing
from .._plugins.layers import require_plugins
from .failures import diagnose
from .job import Job, build_options, stops_at_once
from .output import count
from .verification import Verifier


@stops_at_once
def run(arguments: Namespace) -> int:
    if arguments.kernels:
        require_plugins("--kernels")
    options = build_options(arguments)
    with Job(arguments, builds=True) as job:
        verifier = Verifier(job)
        job.rewrite()
        job.announce_changes()
        verifier.check_model()
        builder = job.builder(options)
        try:
            engine, kernels = builder.build(job.rewritten, job.profiles, job.time_limit())
        except BUILDER_FAILURES as failure:
            if job.report.unfixed:
                raise BuildError(f"{failure}\n{job.describe_unmended()}") from None
            raise BuildError(diagnose(job, builder, job.profiles, failure)) from None
        kinds = [*map(kernels_by_kind, by_profile(kernels, len(job.profiles)))]
        job.say(_describe_kernels(kinds, [profile.name for profile in arguments.profiles]))
        verifier.check_engine(engine, options)
        with replacing(job.output) as (file,):
            file.write(engine)
        job.finish([job.output], kernels=kinds, **verifier.json_fields())
    return 0


def _describe_kernels(profiles: list[dict[str, int]], names: list[str]) -> str:
    def describe(kinds: Mapping[str, int]) -> str:
        each = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
        return count(sum(kinds.values()), "kernel") + (f" ({each})" if each else "")

    if len(profiles) == 1:
        return f"Built {describe(profiles[0])}."
    return f"Built {'; '.join(f'{describe(x)} for {name}' for name, x in zip(names, profiles, strict=True))}."
