"""What a study takes over when its model comes from an earlier study."""

from collections.abc import Collection, Mapping

from orchestrator.study.schema import Arm
from trainers.errors import InputError, reading
from trainers.methods.base import check_carried
from trainers.models.manifest import read_manifest
from trainers.storage import Location


def check_inheritance(folder: Location, tasks: Collection[str], arms: Mapping[str, Arm]) -> list[str]:
    """Warns of state that an arm leaves unused, and of state that it would need."""
    earlier = [head.name for head in read_manifest(folder)]
    if taken := [name for name in earlier if name in tasks]:
        raise InputError(f"tasks.{taken[0]}: the model already has a head of that name. Rename the task.")
    outline = folder / "methods" / "state.json"
    with reading(outline):
        held = {name: own for name, own in outline.read_json().items() if own} if outline.exists() else {}
    warnings = []
    for name, arm in arms.items():
        try:
            check_carried(arm.chosen_methods, held)
        except InputError as error:
            raise InputError(f"arms.{name}: {error}") from error
        warnings += [
            f"arms.{name}: the model has state of '{method}', which this arm does not use. "
            "It is passed on unchanged, and will not cover the new tasks."
            for method in held
            if method not in arm.method_options
        ]
        warnings += [
            f"arms.{name}: the model has no state of '{method.name}', so that method does not protect its "
            f"earlier tasks ({', '.join(earlier)}). Start from a model that was trained with it."
            for method in arm.chosen_methods
            if earlier and method.carries_tasks and method.name not in held
        ]
    return warnings
