"""Something to tune: the gains of a controller that moves a damped mass to a target."""

from .strategies import Params

SPACE = {"proportional": [0.0, 60.0], "integral": [0.0, 30.0], "derivative": [0.0, 15.0]}
SECONDS, STEPS = 10, 200_000
MAX_FORCE = 20.0


def tracking_error(params: Params) -> float:
    """The time-weighted distance from the target over a simulated ten seconds. Lower is better."""
    proportional, integral, derivative = (params[name] for name in SPACE)
    tick = SECONDS / STEPS
    position = velocity = summed_error = loss = 0.0
    for step in range(STEPS):
        error = 1 - position
        summed_error += error * tick
        wanted = proportional * error + integral * summed_error - derivative * velocity
        force = max(-MAX_FORCE, min(MAX_FORCE, wanted))
        velocity += (force - 0.5 * velocity - 2 * position) * tick
        position += velocity * tick
        loss += step * tick * abs(error) * tick
    return loss
