"""What can be refused before a cluster is paid for."""

from collections.abc import Sequence

from offkilter.errors import OffkilterError
from offkilter.pipeline.supervised import SupervisedPipeline
from offkilter.run.plan import Request
from offkilter.store.manifest import Manifest, SourceFile


def check_plan(pipeline: SupervisedPipeline, files: Sequence[SourceFile], base: Manifest, request: Request) -> None:
    if request.score_only and base.current is None and not pipeline.model.coefficients:
        raise OffkilterError("There is no model to score with yet. Run once without --score-only.")
