import { Select, Text } from "@mantine/core";
import type { Api } from "../api/client";
import { capitalize } from "../ui/format";
import { useSampleChoices } from "./useSampleChoices";

type TaskName = Api["TaskChoice"]["name"];

export function getTaskLabel(task: string): string {
  return task === "ctc" ? "OCR or speech (CTC)" : capitalize(task.replaceAll("_", " "));
}

interface Props {
  /** The user's choice, or null to detect the task. */
  value: TaskName | null | undefined;
  detected: Api["TaskChoice"] | null | undefined;
  onChange: (task: TaskName) => void;
  disabled?: boolean;
}

/** Shows the model's task with the reason for it, and changes it. */
export function TaskField({ value, detected, onChange, disabled }: Props) {
  const { tasks } = useSampleChoices();
  const task = value ?? detected?.name ?? null;
  const reason = !value && detected ? ` Chosen because ${detected.reason}.` : "";
  return (
    <Select
      label="Task"
      placeholder="Detected from the model"
      description={task && `${tasks[task] ?? ""}${reason}`}
      inputWrapperOrder={["label", "input", "description", "error"]}
      maxDropdownHeight={420}
      disabled={disabled}
      data={Object.keys(tasks).map((name) => ({ value: name, label: getTaskLabel(name) }))}
      renderOption={({ option }) => (
        <div>
          {option.label}
          <Text size="xs" c="dimmed">
            {tasks[option.value]}
          </Text>
        </div>
      )}
      value={task}
      onChange={(name) => onChange(name as TaskName)}
    />
  );
}
