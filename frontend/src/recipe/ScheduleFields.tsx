import { Checkbox, Divider, Select, SimpleGrid, TagsInput } from "@mantine/core";
import type { Api } from "../api/client";
import { NumberField, NumberListField } from "../ui/NumberField";
import { rescaleSchedule, type Schedule, setPruningRange } from "./schedules";

type LearningRate = Api["LearningRate"];

export const DECAY_OPTIONS = [
  "constant",
  "step",
  "multi_step",
  "exponential",
  "cosine",
  "linear",
].map((value) => ({
  value,
  label: value.replace("_", "-"),
}));

interface Props {
  schedule: Schedule;
  onChange: (schedule: Schedule) => void;
}

export function ScheduleFields({ schedule, onChange }: Props) {
  const { epochs, pruning_start: start, pruning_end: end, transfer } = schedule;
  const update = (changes: Partial<Schedule>) => onChange({ ...schedule, ...changes });
  const renderOptionalField = (
    label: string,
    name: "weight_decay" | "quantization_start" | "distillation_hardness",
    placeholder: string,
  ) => (
    <NumberField
      size="xs"
      label={label}
      placeholder={placeholder}
      value={schedule[name]}
      onChange={(value) => update({ [name]: value })}
      onClear={() => update({ [name]: null })}
    />
  );
  return (
    <>
      <SimpleGrid cols={3} spacing="xs">
        <NumberField
          size="xs"
          label="Epochs"
          value={epochs}
          positive
          onChange={(value) => onChange(rescaleSchedule(schedule, value))}
        />
        {!transfer && (
          <>
            <NumberField
              size="xs"
              label="Prune from epoch"
              max={epochs}
              value={start}
              onChange={(value) => onChange(setPruningRange(schedule, value, end))}
            />
            <NumberField
              size="xs"
              label="Prune until epoch"
              max={epochs}
              value={end}
              onChange={(value) => onChange(setPruningRange(schedule, start, value))}
            />
            <NumberField
              size="xs"
              label="Epochs between masks"
              positive
              value={schedule.update_frequency}
              onChange={(update_frequency) => update({ update_frequency })}
            />
            <NumberField
              size="xs"
              label="Initial sparsity"
              unit="%"
              max={100}
              scale={100}
              value={schedule.initial_sparsity}
              onChange={(initial_sparsity) => update({ initial_sparsity })}
            />
            <Select
              size="xs"
              label="Sparsity curve"
              data={[
                { value: "cubic", label: "cubic" },
                { value: "linear", label: "linear" },
                { value: "inverse_cubic", label: "inverse cubic" },
              ]}
              value={schedule.interpolation}
              onChange={(value) => update({ interpolation: value as Schedule["interpolation"] })}
            />
          </>
        )}
      </SimpleGrid>
      <Divider />
      <LearningRateFields
        schedule={schedule}
        onChange={(learning_rate) => update({ learning_rate })}
      />
      <Divider />
      <SimpleGrid cols={3} spacing="xs">
        {renderOptionalField("Weight decay", "weight_decay", "As in your code")}
        {renderOptionalField("Quantize from epoch", "quantization_start", "Never")}
        {renderOptionalField("Distillation weight", "distillation_hardness", "No distillation")}
        {schedule.distillation_hardness != null && (
          <NumberField
            size="xs"
            label="Distillation temperature"
            positive
            value={schedule.distillation_temperature}
            onChange={(distillation_temperature) => update({ distillation_temperature })}
          />
        )}
        <TagsInput
          size="xs"
          label="Frozen parameters"
          placeholder="name, or re:pattern"
          splitChars={[]}
          value={schedule.frozen ?? []}
          onChange={(frozen) => update({ frozen })}
        />
      </SimpleGrid>
      <Checkbox
        size="xs"
        label="Sparse transfer: prune nothing, and keep the existing zeros"
        checked={transfer}
        onChange={(event) => update({ transfer: event.target.checked })}
      />
    </>
  );
}

function LearningRateFields({
  schedule,
  onChange,
}: {
  schedule: Schedule;
  onChange: (rate: LearningRate | null) => void;
}) {
  const rate = schedule.learning_rate;
  const { epochs, pruning_end } = schedule;
  const decay_start = pruning_end < epochs ? pruning_end : 0;
  const step_epochs = Number(((epochs - decay_start) / 3).toPrecision(2));
  const defaultRate = {
    initial: 0.001,
    final: 0,
    factor: 0.5,
    decay_start,
    step_epochs,
    milestones: [decay_start + step_epochs],
  };
  const renderField = (
    label: string,
    name: "initial" | "final" | "decay_start" | "factor" | "step_epochs",
  ) =>
    rate && (
      <NumberField
        size="xs"
        label={label}
        value={rate[name]}
        onChange={(value) => onChange({ ...rate, [name]: value })}
      />
    );
  const hasFinalRate = rate?.kind === "cosine" || rate?.kind === "linear";
  return (
    <SimpleGrid cols={3} spacing="xs">
      <Select
        size="xs"
        label="Learning rate"
        data={[{ value: "unmanaged", label: "As in your code" }, ...DECAY_OPTIONS]}
        value={rate?.kind ?? "unmanaged"}
        onChange={(kind) =>
          onChange(
            kind === "unmanaged"
              ? null
              : { ...defaultRate, ...rate, kind: kind as LearningRate["kind"] },
          )
        }
      />
      {renderField("Initial rate", "initial")}
      {rate?.kind !== "constant" && (
        <>
          {renderField("Decay from epoch", "decay_start")}
          {hasFinalRate ? renderField("Final rate", "final") : renderField("Factor", "factor")}
        </>
      )}
      {rate?.kind === "step" && renderField("Epochs between steps", "step_epochs")}
      {rate?.kind === "multi_step" && (
        <NumberListField
          size="xs"
          label="Milestone epochs"
          value={rate.milestones ?? []}
          onChange={(milestones) => onChange({ ...rate, milestones })}
        />
      )}
    </SimpleGrid>
  );
}
