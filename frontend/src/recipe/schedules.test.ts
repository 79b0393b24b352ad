import { expect, test } from "vitest";
import { rescaleSchedule, type Schedule, setPruningRange } from "./schedules";

const schedule: Schedule = {
  epochs: 10,
  pruning_start: 1,
  pruning_end: 6,
  update_frequency: 0.5,
  quantization_start: 9,
  learning_rate: { kind: "multi_step", initial: 0.1, decay_start: 6, milestones: [7, 9] },
};

test("rescaling keeps every epoch's relative position", () => {
  expect(rescaleSchedule(schedule, 1)).toMatchObject({
    pruning_start: 0.1,
    pruning_end: 0.6,
    update_frequency: 0.05,
    quantization_start: 0.9,
    learning_rate: { decay_start: 0.6, milestones: [0.7, 0.9] },
  });
});

test("the learning rate decay follows the end of pruning, except to the last epoch", () => {
  expect(setPruningRange(schedule, 1, 5).learning_rate?.decay_start).toBe(5);
  expect(setPruningRange(schedule, 1, 10).learning_rate?.decay_start).toBe(6);
});
