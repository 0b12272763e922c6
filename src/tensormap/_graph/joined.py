"""Several runtimes' recordings as one."""

from __future__ import annotations

from dataclasses import dataclass

from tensormap._graph.recording import Recording


@dataclass
class JoinedRecording(Recording):
    runs: int = 0


def join(recordings: list[Recording]) -> Recording:
    """One run after another, under the method and window of the one with most tasks."""
    recordings = [recording for recording in recordings if recording.tasks]
    if len(recordings) <= 1:
        return recordings[0] if recordings else Recording()
    largest = max(recordings, key=lambda recording: len(recording.tasks))
    joined = JoinedRecording(
        method=largest.method, window=largest.window, gil=largest.gil, runs=len(recordings)
    )
    clock = 0.0
    for recording in recordings:
        first, shift = len(joined.tasks), clock - recording.tasks[0].submitted
        joined.tasks += [
            task._replace(
                futures=tuple(first + index for index in task.futures),
                submitted=task.submitted + shift,
                start=task.start and task.start + shift,
                end=task.end and task.end + shift,
            )
            for task in recording.tasks
        ]
        clock = max(max(task.submitted, task.end) for task in joined.tasks[first:])
        joined.workers = max(joined.workers, recording.workers)
        joined.window_wait += recording.window_wait
        joined.dropped += recording.dropped
    return joined
