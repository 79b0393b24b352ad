import { Group, Slider } from "@mantine/core";
import { useState } from "react";
import {
  type Goal,
  getCurveAxis,
  getGoalAtPosition,
  getSliderStepCount,
  type Prediction,
} from "./goals";

interface Props {
  goal: Goal;
  onChange: (goal: Goal) => void;
  points: readonly Prediction[];
  predicted: Prediction;
}

/** Moves the goal along the trade-off curve. */
export function GoalSlider({ goal, onChange, points, predicted }: Props) {
  const { metric, min, max } = getCurveAxis(goal, points);
  const stepCount = getSliderStepCount(min, max);
  const stepSize = (max - min) / stepCount || 1;
  // The goal's value is rounded, so deriving the step from it could undo an arrow key press.
  const [lastMove, setLastMove] = useState<{ step: number; goal: Goal }>();
  const position = goal.kind === metric ? goal.value : (predicted[metric] ?? min);
  const isUnchanged = lastMove?.goal.kind === goal.kind && lastMove.goal.value === goal.value;

  function moveTo(step: number) {
    const nextGoal = getGoalAtPosition(goal, points, min + step * stepSize);
    setLastMove({ step, goal: nextGoal });
    onChange(nextGoal);
  }
  return (
    <div>
      <Slider
        thumbLabel="Position on the curve"
        label={null}
        color="blue"
        max={stepCount}
        value={isUnchanged ? lastMove.step : Math.round((position - min) / stepSize)}
        onChange={moveTo}
      />
      <Group justify="space-between" fz="xs" c="dimmed" mt={2}>
        <span>Closer to the original</span>
        <span>{metric === "speedup" ? "Faster" : "Sparser"}</span>
      </Group>
    </div>
  );
}
