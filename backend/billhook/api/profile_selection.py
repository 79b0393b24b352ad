"""Select the speed and loss profiles that a plan is computed from."""

import functools
from dataclasses import dataclass
from typing import Any

from billhook import documents
from billhook.api.context import find_item, get_read_session, load_document, require_ready
from billhook.api.items import ProjectItemResolver
from billhook.errors import UserError
from billhook.jobs.queue import ConflictError
from billhook.jobs.tasks import ProfileTask
from billhook.planning.profiles import LossProfile, PatternChoice, SpeedProfile
from billhook.store.kinds import ItemKind


@dataclass(frozen=True)
class ProfilePair:
    """The ids of a model, its loss profile and, if there is one, a matching speed profile."""

    model_id: str
    speed_id: str | None
    loss_id: str

    def load_profiles(self) -> tuple[SpeedProfile | None, LossProfile]:
        """Return the parsed profiles."""
        speed = load_profile(self.speed_id, "speed", SpeedProfile) if self.speed_id else None
        return speed, load_profile(self.loss_id, "loss", LossProfile)


def select_profiles(
    project: ProjectItemResolver,
    speed_id: str | None,
    loss_id: str | None,
    pattern: PatternChoice | None = None,
) -> ProfilePair:
    """Complete the given ids with the newest profiles that match them, or else match `pattern`."""
    requested = [
        project.find_item(ItemKind.PROFILE, profile_id)
        for profile_id in (speed_id, loss_id)
        if profile_id
    ]
    for profile in requested:
        require_ready(profile)
    model_id = requested[0].options["model_id"] if requested else project.resolve_model().id
    if any(profile.options["model_id"] != model_id for profile in requested):
        raise UserError("The speed profile and the loss profile are of different models.")
    if speed_id and loss_id:
        return ProfilePair(model_id, speed_id, loss_id)

    usable = project.list_usable_items(ItemKind.PROFILE)
    tasks = {  # Newest first.
        profile.id: documents.load(ProfileTask, profile.options)
        for profile in usable
        if profile.ready and profile.options["model_id"] == model_id
    }
    if requested:
        pattern = tasks[requested[0].id].chosen_pattern
    tasks = {key: task for key, task in tasks.items() if pattern in (None, task.chosen_pattern)}
    loss_id = loss_id or next((key for key, task in tasks.items() if task.kind != "speed"), None)
    if loss_id is None:
        is_pending = any(not profile.ready for profile in usable)
        raise ConflictError(
            "A plan needs a finished loss profile"
            + (f" for the pattern {pattern}. " if pattern else ". ")
            + ("Wait for its job." if is_pending else "Create one first.")
        )
    loss = tasks[loss_id]
    speed_ids = [
        key
        for key, task in tasks.items()
        if task.kind != "loss" and task.chosen_pattern == loss.chosen_pattern
    ]
    speed_id = speed_id or min(
        speed_ids, key=lambda key: tasks[key].allows_int8 != loss.allows_int8, default=None
    )
    return ProfilePair(model_id, speed_id, loss_id)


@functools.lru_cache(maxsize=16)
def load_profile(profile_id: str, name: str, cls: type) -> Any:
    """Parse a profile once: it never changes, and a slider requests it many times a second."""
    return load_document(find_item(get_read_session(), ItemKind.PROFILE, profile_id), name, cls)
