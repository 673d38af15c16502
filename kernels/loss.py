"""What a trainer minimises."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Loss:
    """OpenCL source that defines

        float2 row_loss(global const float *outputs, global const float *targets, global float *gradient)

    It returns one row's loss and weight, and writes the loss's gradient by the outputs, which arrives zeroed.
    A batch's loss is the sum of its rows' losses over the sum of their weights, so (0, 0) masks a row.
    """

    source: str
    targets: int
    """How many numbers each row's targets have."""


def pinball(columns: Sequence[tuple[int, float, float]]) -> Loss:
    """The weighted mean pinball loss. Each output has a target column, a level and a weight. NaN targets are masked."""
    targets, levels, weights = (", ".join(map(str, values)) for values in zip(*columns, strict=True))
    source = f"""
        constant int pinball_targets[] = {{{targets}}};
        constant float pinball_levels[] = {{{levels}}}, pinball_weights[] = {{{weights}}};

        float2 row_loss(global const float *outputs, global const float *targets, global float *gradient) {{
            float2 total = 0.0f;
            for (int i = 0; i < {len(columns)}; i++) {{
                const float target = targets[pinball_targets[i]], miss = outputs[i] - target;
                if (isnan(target)) continue;
                gradient[i] = pinball_weights[i] * ((miss > 0.0f ? 1.0f : 0.0f) - pinball_levels[i]);
                total += (float2)(gradient[i] * miss, pinball_weights[i]);
            }}
            return total;
        }}
    """
    return Loss(source, 1 + max(target for target, _, _ in columns))
