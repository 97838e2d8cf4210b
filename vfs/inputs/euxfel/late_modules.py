"""Under --watch, the trains that a whole detector holds back while a module's file is on its way.

Without the wait, that module would look absent from them. It is given up once the other modules'
files past its end are no longer new. Files that were there before mounting wait for no module.
"""

from vfs.inputs.euxfel.detectors import Detector
from vfs.inputs.euxfel.files import vouched_span
from vfs.inputs.euxfel.run import Run
from vfs.inputs.euxfel.trains import LAST_ID
from vfs.inputs.waiting import Waiting

# For each module's number, the last train of each of its files by that file's path.
_FileEnds = dict[int, dict[str, int]]


def last_complete_train(run: Run, detector: Detector) -> int:
    """Return the last train that the detector may show. It is `LAST_ID` if no module is late."""
    if not run.context.options.watch or run.context.options.min_modules > 1:
        return LAST_ID
    return run.once(_last_complete_trains)[detector.name]


def _last_complete_trains(run: Run) -> dict[str, int]:
    return {name: _find_last_complete(run, each) for name, each in run.recorded_detectors.items()}


def _find_last_complete(run: Run, detector: Detector) -> int:
    waiting, place = run.context.waiting, f"{run.directory}/{detector.name}"
    ends = _file_ends(detector)
    newest = max(map(_last_train, ends.values()))
    # A file that is written anew must not take back the trains that have been shown.
    shown = waiting.history.last_trains.get(place, 0)
    last = max(_wait_for_late_module(waiting, place, ends), shown) if newest > shown else LAST_ID
    waiting.history.last_trains[place] = max(min(last, newest), shown)
    return last


def _file_ends(detector: Detector) -> _FileEnds:
    ends: _FileEnds = {number: {} for number in detector.numbers}
    for number, entry in detector.entries.items():
        for file, _, summary in entry.files:
            if len(summary.train_ids):
                ends[number][file.path] = vouched_span(summary)[1]
    return ends


def _last_train(ends: dict[str, int]) -> int:
    return max(ends.values(), default=0)


def _wait_for_late_module(waiting: Waiting, place: str, ends: _FileEnds) -> int:
    """Wait for the expected module that lags most. Return its last train, or else `LAST_ID`."""
    for number in sorted(ends, key=lambda number: _last_train(ends[number])):
        last = _last_train(ends[number])
        later = [path for own in ends.values() for path, end in own.items() if end > last]
        if later and all(map(waiting.is_new, later)):
            for path in later:
                waiting.excuses(place, f"the next file of module {number}", path)
            return last
    return LAST_ID
