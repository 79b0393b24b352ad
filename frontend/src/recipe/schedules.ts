import type { Api } from "../api/client";

export type Schedule = Api["Schedule"];

const roundEpoch = (value: number) => Number(value.toPrecision(4));

/** Scale every epoch in `schedule` so that the run lasts `epochs`. */
export function rescaleSchedule(schedule: Schedule, epochs: number): Schedule {
  const rescale = (epoch = 0) => Math.min(epochs, roundEpoch((epoch * epochs) / schedule.epochs));
  const { learning_rate: rate, quantization_start } = schedule;
  return {
    ...schedule,
    epochs,
    pruning_start: rescale(schedule.pruning_start),
    pruning_end: rescale(schedule.pruning_end),
    update_frequency: rescale(schedule.update_frequency),
    quantization_start: quantization_start == null ? null : rescale(quantization_start),
    learning_rate: rate && {
      ...rate,
      decay_start: rescale(rate.decay_start),
      step_epochs: rescale(rate.step_epochs),
      milestones: rate.milestones?.map(rescale),
    },
  };
}

/** Return the slider step: a power of ten between 1% and 10% of `epochs`. */
export function getSliderStep(epochs: number): number {
  return 10 ** Math.floor(Math.log10(epochs / 10));
}

/** Set the pruning range. A learning rate decay that started at the old end moves to `end`. */
export function setPruningRange(schedule: Schedule, start: number, end: number): Schedule {
  const rate = schedule.learning_rate;
  const decayFollowsPruning = rate?.decay_start === schedule.pruning_end && end < schedule.epochs;
  const learning_rate = rate && decayFollowsPruning ? { ...rate, decay_start: end } : rate;
  return { ...schedule, pruning_start: start, pruning_end: end, learning_rate };
}
