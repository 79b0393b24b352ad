import { Textarea, TextInput } from "@mantine/core";
import { useState } from "react";
import { FormDialog } from "./FormDialog";

interface Props<Result> {
  name: string;
  /** An optional multi-line field, such as a description. */
  details?: { label: string; text: string };
  save: (name: string, text: string) => Promise<Result>;
  onDone?: (result: Result) => void;
}

export function NameForm<Result>({ details, save, onDone, ...initial }: Props<Result>) {
  const [name, setName] = useState(initial.name);
  const [text, setText] = useState(details?.text ?? "");
  return (
    <FormDialog action="Save" submit={() => save(name.trim(), text)} onDone={onDone}>
      <TextInput
        label="Name"
        required
        withAsterisk={false}
        data-autofocus
        value={name}
        onChange={(event) => setName(event.target.value)}
      />
      {details && (
        <Textarea
          label={details.label}
          rows={4}
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
      )}
    </FormDialog>
  );
}
