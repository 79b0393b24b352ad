/**
 * Fields shared by the job forms. Dialogs render outside ProjectContext, so these do not use it.
 */

import { Select } from "@mantine/core";
import type { Api } from "../api/client";
import { describeCpu, useWorkers } from "../api/system";
import { formatShape } from "../ui/format";
import { NumberField, NumberListField } from "../ui/NumberField";
import { toSelectOptions } from "./selectOptions";
import { isDynamic, replaceShape, type Shapes } from "./shapes";

interface ShapeFieldsProps {
  inputs: readonly Api["PortSummary"][];
  value: Shapes | undefined;
  onChange: (shapes: Shapes) => void;
  /** The server's error. It is shown at the input that it names, or else at the first. */
  error: string | undefined;
  /** Describes the default for an empty field. Defaults to the input's current shape. */
  placeholder?: string;
}

/** One shape field for each of `inputs` that has a dynamic axis. */
export function ShapeFields({
  inputs,
  value = {},
  onChange,
  error,
  placeholder,
}: ShapeFieldsProps) {
  const dynamicInputs = inputs.filter(isDynamic);
  const rejectedInput = dynamicInputs.find(({ name }) => error?.includes(name)) ?? dynamicInputs[0];
  return dynamicInputs.map((input) => (
    <NumberListField
      key={input.name}
      integer
      label={`Shape of ${input.name}`}
      description={`${input.dtype}, declared as ${formatShape(input.declared)}`}
      placeholder={placeholder ?? input.shape?.join(", ")}
      value={value[input.name] ?? []}
      error={input === rejectedInput && error}
      onChange={(shape) => onChange(replaceShape(value, input.name, shape))}
    />
  ));
}

interface CoresFieldProps {
  value: number | null | undefined;
  onChange: (coreCount: number | null) => void;
  error: string | undefined;
}

export function CoresField(props: CoresFieldProps) {
  return (
    <NumberField
      {...props}
      integer
      label="Cores"
      placeholder="All"
      onClear={() => props.onChange(null)}
    />
  );
}

interface SelectFieldProps {
  value: string | null;
  onChange: (value: string | null) => void;
}

/** Selects a cluster worker. Renders nothing without a cluster. */
export function WorkerField({ value, onChange }: SelectFieldProps) {
  const workers = useWorkers().data ?? [];
  if (workers.every(({ name }) => name === "local")) return null;
  return (
    <Select
      label="Worker"
      description="Time on the CPU that you will deploy on."
      placeholder="Any idle worker"
      allowDeselect
      data={workers.map(({ name, cpu }) => ({
        value: name,
        label: `${name}: ${describeCpu(cpu)}`,
      }))}
      value={value}
      onChange={onChange}
    />
  );
}

export function ItemField({
  items,
  ...props
}: SelectFieldProps & { label: string; items: readonly { id: string; name: string }[] }) {
  return items.length > 1 && <Select data={toSelectOptions(items)} {...props} />;
}
