"""Places the parts of a Concat in its result, so that their producers write it without a copy."""

from collections.abc import Iterator
from dataclasses import replace

from billhook.compiler.schedule.layout import Buffer, View
from billhook.compiler.schedule.steps import Address, KernelStep, Step


class ConcatPlacement:
    """Records which buffers move into a Concat's buffer, and rewrites the steps afterwards."""

    def __init__(self) -> None:
        self._movable_sizes: dict[Buffer, int] = {}
        self._destinations: dict[Buffer, Address] = {}

    def add_movable(self, view: View) -> None:
        """Allow the buffer of `view`, which has no other elements, to be moved."""
        self._movable_sizes[view.buffer] = view.array.size

    def merge_adjacent_parts(self, parts: list[View], axis: int) -> Iterator[View]:
        """Yield `parts`, with those joined that already follow one another along `axis`.

        They do after a Split, and after an earlier Concat of the same parts, as in DenseNet.
        """
        merged, *others = map(self._relocate_view, parts)
        for part in others:
            first, second = merged.array, part.array
            end = first.offset + first.shape[axis] * first.strides[axis]
            if (part.buffer, second.strides, second.offset) == (merged.buffer, first.strides, end):
                shape = list(first.shape)
                shape[axis] += second.shape[axis]
                merged = View(merged.buffer, replace(first, shape=tuple(shape)))
            else:
                yield merged
                merged = part
        yield merged

    def try_move(self, part: View, destination: View) -> bool:
        """Move `part` to `destination` if it is a whole buffer with the same strides."""
        is_whole = self._movable_sizes.get(part.buffer) == part.array.size
        if not is_whole or part.strides != destination.strides:
            return False
        del self._movable_sizes[part.buffer]
        self._destinations[part.buffer] = Address(destination.buffer, destination.offset)
        return True

    def relocate_step(self, step: Step | KernelStep) -> Step | KernelStep:
        """Return `step` with the final address of each moved buffer."""
        if not any(buffer in self._destinations for buffer in step.buffers):
            return step
        if isinstance(step, KernelStep):
            words = [self._relocate(x) if isinstance(x, Address) else x for x in step.arguments]
            return replace(step, arguments=words)
        accesses = (replace(x, start=self._relocate(x.start)) for x in step.accesses)
        limit = step.limit and self._relocate(step.limit)
        return replace(step, accesses=tuple(accesses), limit=limit)

    def _relocate_view(self, view: View) -> View:
        address = self._relocate(Address(view.buffer, view.offset))
        return View(address.buffer, replace(view.array, offset=address.offset))

    def _relocate(self, address: Address) -> Address:
        while destination := self._destinations.get(address.buffer):
            address = Address(destination.buffer, destination.offset + address.offset)
        return address
