"""The names in a result. They have their own module, so that `track=` is checked without xarray."""

import numpy as np

AXES = ("algorithm", "seed", "round", "direction")
PROBLEM_AXES = ("env", "arrivals")  # a result has them if they were swept
RUN_SETTINGS = "run_settings"
# An axis of length 1 that no variable has. It keeps the text off `result["regret"]`, where it
# would make equal curves of different jobs unequal, and stop them from sharing a Dataset.
TEXT_AXIS = "json"
RATIO = "reward_per_accepted"  # how runs on a log are judged
ROW_GROUP = "row_group"  # a log's rows are split into groups, whose differences give its errors
ON_FRONT = "on_front"  # marks the entries of each problem's fronts, where problems were swept
# The attribute `better_NAME` of a result. One of the variable would pass to all derived from it.
BETTER = "better_"

_RUN = ("algorithm", "seed")
CURVE = (*_RUN, "round")
_TRAFFIC = (*CURVE, "direction")
VARIABLES: dict[str, tuple[tuple[str, ...], type]] = {
    "regret": (CURVE, np.float64),
    "reward": (CURVE, np.float64),
    "pulls": (CURVE, np.int64),
    "messages": (_TRAFFIC, np.int64),
    "scalars": (_TRAFFIC, np.int64),
    "bits": (_TRAFFIC, np.int64),
    "lost": (_TRAFFIC, np.int64),
    "failed": (_RUN, np.bool_),
    "failed_round": (_RUN, np.int64),
    "rounding_risk": (_RUN, np.float64),
    # Only of a log:
    "accepted": (CURVE, np.int64),
    "accepted_by_group": ((*CURVE, ROW_GROUP), np.float64),
    "reward_by_group": ((*CURVE, ROW_GROUP), np.float64),
    "lowest_reward": (_RUN, np.float64),
    "highest_reward": (_RUN, np.float64),
}
# What every result has held since version 1. Never add to it: older files would no longer open.
REQUIRED = (
    *("regret", "reward", "pulls", "messages", "scalars", "bits"),
    *("failed", "failed_round", "rounding_risk"),
)
# The variables that a result has if any of its algorithms may stop, and their values in a run that
# has not stopped. Other results may use these names for tracked variables.
NOT_STOPPED = {"stopped": False, "stopping_pulls": np.nan, "answer": -1, "correct": False}
BY_GROUP = ("accepted_by_group", "reward_by_group")
RESERVED = (
    *VARIABLES,
    *AXES,
    *PROBLEM_AXES,
    "family",
    RUN_SETTINGS,
    TEXT_AXIS,
    ROW_GROUP,
    ON_FRONT,
)
