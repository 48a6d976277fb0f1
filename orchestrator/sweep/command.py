"""`holdover sweep`: runs the trials, scores the best on test data, and reports."""

from collections.abc import Collection

from analysis.report.page import write_page
from analysis.results import write_csv
from analysis.sweep.findings import Searched, sweep_findings, trials_table
from orchestrator.cleaning import Needs
from orchestrator.display import console
from orchestrator.driver import Driver, show_verdict, tracked
from orchestrator.execution.cluster import cluster_address
from orchestrator.execution.fitness import check_fitness
from orchestrator.execution.preparation import Prepared, prepare
from orchestrator.redaction import redact
from orchestrator.steps import digest
from orchestrator.study.reading import StudyFile, study_text
from orchestrator.sweep.space import Space
from orchestrator.sweep.trials import Trials
from orchestrator.tracking.runs import Tracker
from orchestrator.workspace import Workspace
from trainers.data.parquet import read_parquet
from trainers.errors import TrainingError
from trainers.storage import Location

_TRIALS, _BEST, _REPORT, _CHOSEN = "trials.csv", "best.yaml", "report.html", "chosen"


def run_sweep(file: StudyFile, workspace: Workspace, address: str | None) -> None:
    space, address = Space(file, workspace), cluster_address(address)
    study, sweep, origin = space.study, space.sweep, space.origin
    folder = workspace.study_folder(study.name) / "sweep"
    runs = min(sweep.count, sweep.parallel or sweep.count) * len(origin.plan.runs)
    check_fitness(address, study.resources, workspace, runs)
    needs = Needs(folder, str(study.model))
    with workspace.claim(f"{study.name} (sweep)", []) as lock:

        def claim(keys: Collection[str]) -> None:
            lock(keys)
            needs.add(keys)

        claim([step.key for step in origin.plan.preparation])
        prepared = prepare(origin.plan, workspace)
        space.check_against_model()
        if sweep.asha and not origin.scoring.stopping_points(origin.scored):
            prepared.warnings.append("sweep.asha stops nothing here: a trial is first scored at its end.")
        prepared.show()
        tracker = Tracker(workspace, study.name, sweep=True)
        with tracked(tracker):
            with Driver(tracker, address, study.resources, runs) as driver:
                trials = Trials(space, driver, claim)
                trials.complete()
                searched = Searched(
                    sweep.arm, trials.all, space.scales, trials.objective, origin.scoring.tradeoff()
                )
                write_csv(trials_table(searched), folder / _TRIALS)
                failures = [f"No trial finished. {folder / _TRIALS} says why."]
                if (folder / _BEST).exists():
                    failures.append(f"{_BEST} and the reports beside it are those of an earlier search.")
                for chosen in searched.ranking[:1]:
                    for stale in (_REPORT, _CHOSEN):
                        (folder / stale).remove()
                    (folder / _BEST).write_bytes(study_text(space.study_at(chosen.settings)).encode())
                    best = space.candidate(chosen.settings)
                    claim(best.whole.keys)
                    driver.add(best.whole, chosen.mlflow_run_id, f"trial {chosen.number} · ")
                    _, failures = driver.finish(
                        best.study,
                        best.whole,
                        prepare(best.whole, workspace),
                        folder / _CHOSEN,
                        chosen.mlflow_run_id,
                    )
                tracker.retire_others()
            if failures:
                raise TrainingError("\n".join(failures))
            needs.narrow_to(tracker.outputs)
            _report(space, searched, prepared, tracker, folder)


def _report(space: Space, searched: Searched, prepared: Prepared, tracker: Tracker, folder: Location) -> None:
    found = sweep_findings(searched, read_parquet(folder / _CHOSEN / "results.parquet"))
    failed = [redact(f"Trial {t.number}: {t.message}") for t in searched.trials if t.status == "failed"]
    sweep = space.sweep
    provenance = {
        "Search": f"{sweep.search}{' with ASHA' * sweep.asha} on Ray Tune, seed {sweep.seed}",
        "The chosen trial's report": str(folder / _CHOSEN / _REPORT),
        "The study with its settings": str(folder / _BEST),
        "MLflow parent run": tracker.parent,
    }
    write_page(
        folder / _REPORT,
        found,
        title=f"{space.study.name}: sweep",
        notes=prepared.notes,
        warnings=[*failed, *prepared.warnings],
        provenance=provenance,
        study_text=study_text(space.study),
        synthetic=prepared.synthetic,
    )
    files = [folder / name for name in (_TRIALS, _BEST, _REPORT)]
    tracker.log_report(tracker.parent, digest(found.verdict), files, "\n\n".join(found.verdict), {})
    show_verdict(found.verdict, prepared.synthetic)
    console.print(f"\nTrials: {files[0]}\nBest study: {files[1]}\nReport: {files[2]}")
