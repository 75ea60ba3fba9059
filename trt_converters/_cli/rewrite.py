"""The rewrite command."""

import sys
from argparse import Namespace

from .._errors import ModelError
from .._onnx.files import write_model
from .findings import describe_findings
from .job import Job, stops_at_once
from .output import count
from .verification import Verifier


@stops_at_once
def run(arguments: Namespace) -> int:
    with Job(arguments) as job:
        verifier = Verifier(job)
        job.rewrite()
        job.say(job.report.summary())
        unmended = count(len(job.report.unfixed), "node")
        causes = describe_findings(job.report.unfixed, arguments.verbose)
        if causes and arguments.strict:
            raise ModelError(f"{unmended} could not be mended, so nothing was written.\n{causes}")
        verifier.check_model()
        one_file = not job.source.data_files
        written = write_model(job.rewritten, job.output, job.base_dir, job.source_files, one_file)
        job.finish(written, **verifier.json_fields())
    if causes:
        sys.stdout.flush()
        print(
            f"{causes}\nWARNING: {unmended} could not be mended, so {job.target} still refuses {job.output} "
            "or gets it wrong. --strict makes this a failure.",
            file=sys.stderr,
        )
    return 0
